/* An input is what two sockets bring to a tcp link that has a channel, in pieces of any length. */
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "link/tcp/internal.h"
#include "tests/fuzz/fuzz.h"
#include "tests/stage/station.h"

#define TOKEN 0x41414141
#define SOCKETS 2

static void take_cm_msg(struct ol_link_host *host, struct ol_link *link, const void *message,
			size_t length, const struct ol_conn_fds *fds)
{
	assert(length <= OL_CM_MSG_MAX);
	read_all(message, length);
}

static int connect_to(struct ol_tcp *tcp)
{
	const int fd = socket(AF_INET, SOCK_STREAM, 0);
	const int error = connect(fd, &tcp->ip.address.any, sizeof(tcp->ip.address.in));

	assert(!error);
	ol_ip_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	/* A reset leaves no port in TIME_WAIT. */
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
		   sizeof(struct linger));
	ol_tcp_accept(&tcp->listener);
	return fd;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const uint8_t zeros[UINT8_MAX * 256];
	struct station near = {.over_tcp = true}, far = {.over_tcp = true};
	struct input input = {data, size};
	const bool failed = station_open(&near, "127.0.0.1") || station_open(&far, "127.0.0.1") ||
			    stations_connect(&near, &far, TOKEN);

	assert(!failed);
	near.host.cm_msg_arrived = take_cm_msg;
	struct ol_tcp *tcp = ol_tcp_of(ol_ip_link_of(near.link));
	const int sockets[SOCKETS] = {connect_to(tcp), connect_to(tcp)};

	while (input.length) {
		const unsigned action = take_byte(&input);
		/* Zeros fill long records, and so reach the end of the shared buffer. */
		const struct input piece =
			action & SOCKETS ? (struct input){zeros, take_byte(&input) * 256UL}
					 : take_string(&input);

		send(sockets[action % SOCKETS], piece.bytes, piece.length,
		     MSG_NOSIGNAL | MSG_DONTWAIT);
		ol_tcp_receive_all(&tcp->ip);
		assert(tcp->from <= tcp->to && tcp->to <= sizeof(tcp->buffer));
	}
	assert(!near.frames || memchr(data, (uint8_t)TOKEN, size));
	for (unsigned i = 0; i < SOCKETS; i++)
		close(sockets[i]);
	station_close(&near);
	station_close(&far);
	return 0;
}

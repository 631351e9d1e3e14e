/* An input is one datagram for a udp link that has a channel. */
#include "link/udp/internal.h"
#include "tests/fuzz/fuzz.h"
#include "tests/stage/station.h"

#define TOKEN 0x41414141

static void take_contact(struct ol_link_host *host, struct ol_link *link, const void *message,
			 size_t length, const struct ol_conn_fds *fds)
{
	assert(length <= OL_CM_MSG_MAX);
	read_all(message, length);
}

static bool holds_token(const uint8_t *data, size_t size)
{
	return memmem(data, size, &(uint32_t){TOKEN}, sizeof(uint32_t));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct station near, far;
	uint8_t *datagram = copy_of((struct input){data, size}, 0);

	if (!near.link) {
		const bool failed = station_open(&near, "127.0.0.1") ||
				    station_open(&far, "127.0.0.1") ||
				    stations_connect(&near, &far, TOKEN);

		assert(!failed);
		near.host.cm_msg_arrived = take_contact;
	}
	near.frames = 0;
	ol_udp_decode(ol_container_of(near.link, struct ol_udp, ip.link), datagram, size);
	assert(!near.frames || holds_token(data, size));
	free(datagram);
	return 0;
}

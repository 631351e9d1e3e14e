/* Peers with another job key, wire version or settings. */
#include <poll.h>

#include "proto/wire.h"
#include "tests/field/field.h"

#define SECRET "correct horse battery staple"

static struct peer *peer_with(const char *name, const char *value)
{
	setenv(name, value, 1);
	return PEER();
}

static void assert_refused(struct peer *peer, int error, const char *cause)
{
	assert_non_null(strstr(FAILED(peer, SENT, error).err_data, cause));
}

TEST(only_the_same_job_key_connects, ALONE)
{
	struct peer *const strangers[] = {peer_with("FI_ONLOAD_JOB_KEY", ""),
					  peer_with("FI_ONLOAD_JOB_KEY", SECRET "s")};
	struct peer *server = peer_with("FI_ONLOAD_JOB_KEY", SECRET), *client = PEER();

	RECEIVE(server);
	FOR_EACH(stranger, strangers)
	{
		SEND(*stranger, server);
		assert_refused(*stranger, FI_EKEYREJECTED, "FI_ONLOAD_JOB_KEY");
		SEND(server, *stranger);
		assert_refused(server, FI_EKEYREJECTED, "FI_ONLOAD_JOB_KEY");
	}
	assert_no_completion(server);
	SEND(client, server);
	DONE(client, SENT);
	DONE(server, RECEIVED);
	assert_false(was_said(SECRET));
}

TEST(different_settings_agree, ALONE)
{
	struct peer *server = PEER();

	setenv("FI_ONLOAD_UNEXPECTED_BYTES", "1k", 1);
	setenv("FI_ONLOAD_PROGRESS", "caller", 1);
	struct peer *client = peer_with("FI_ONLOAD_PEER_TIMEOUT", "1 min");

	HERE(exchange(client, server, LARGE));
	HERE(exchange(server, client, LARGE));
	configuration.engine = false; /* so that it is polled while the other closes */
}

/*
 * In a storm of handshakes a probe can lie in a queue for seconds, behind answers to
 * older steps.
 */
TEST(the_last_link_is_probed_for_the_whole_timeout, ALONE | NOT_SHM | NOT_UD | ENGINE | HEAVY)
{
	setenv("FI_ONLOAD_PEER_TIMEOUT", "3600 ms", 1);
	setenv("FI_ONLOAD_PIPELINE", "ordered, fault(loss=100%)", 1);
	/* A link that only this side allows is no way out. */
	struct peer *a = PEER(.links = configuration.verbs ? "rc,ud" : NULL), *b = PEER();
	const uint64_t start = now_ms();

	introduce(a, b);
	SEND(a, b);
	assert_refused(a, FI_EHOSTUNREACH, "a probe was not answered");
	assert_true(now_ms() - start >= 3600);
	unsetenv("FI_ONLOAD_PIPELINE");
	PAIR(c, d);
	ARRIVE(c, d);
}

TEST(no_common_link_is_named, ALONE | NOT_VERBS)
{
	struct peer *other =
		PEER(.links = configuration.link == FI_ONLOAD_LINK_SHM ? "udp" : "shm");

	PAIR(server, client);
	SEND(other, server);
	assert_refused(other, FI_EHOSTUNREACH, "FI_ONLOAD_LINKS");
	HERE(exchange(client, server, LARGE));
}

/* A loopback socket that plays an endpoint of a later release. */
struct mock {
	int socket;
	struct ol_cm_msg cm_msg;
};

static struct mock open_mock(void)
{
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	const int fd = socket(AF_INET, SOCK_DGRAM, 0);

	OK(bind(fd, (void *)&address, sizeof(address)));
	OK(getsockname(fd, (void *)&address, &(socklen_t){sizeof(address)}));
	return (struct mock){fd,
			     {.magic = OL_WIRE_MAGIC,
			      .version = OL_WIRE_VERSION + 1,
			      .from = {.version = OL_NAME_VERSION,
				       .port = ntohs(address.sin_port),
				       .incarnation = 1,
				       .ip = {[10] = 0xff, 0xff, 127, 0, 0, 1}}}};
}

TEST(another_wire_version_is_named, ALONE | UDP_ONLY)
{
	struct mock mock = open_mock();
	char packet[OL_CM_MSG_MAX + 64];
	struct sockaddr_in address;
	struct ol_cm_msg heard;
	char cause[32];

	setenv("FI_ONLOAD_JOB_KEY", SECRET, 1);
	PAIR(a, c);
	POST(try_send(a->ep, insert_name(a->av, &mock.cm_msg.from), MESSAGE(.tag = 0)));
	UNTIL(poll(&(struct pollfd){mock.socket, POLLIN, 0}, 1, 1) == 1);
	const ssize_t length = recvfrom(mock.socket, packet, sizeof(packet), 0, (void *)&address,
					&(socklen_t){sizeof(address)});
	char *body = memmem(packet, (size_t)length, "onld", 4);

	assert_non_null(body);
	assert_null(memmem(packet, (size_t)length, SECRET, 8));
	memcpy(&heard, body, sizeof(heard));
	mock.cm_msg.nonce = heard.nonce;

	/* First as one that connects, and then as one that answers. */
	for (int step = 0; step < 2; step++) {
		mock.cm_msg.type = step ? OL_CM_REFUSE : OL_CM_HELLO;
		memcpy(body, &mock.cm_msg, sizeof(mock.cm_msg));
		GIVES(sendto(mock.socket, packet, (size_t)length, 0, (void *)&address,
			     sizeof(address)),
		      length);
		while (heard.type != OL_CM_REFUSE) {
			progress();
			if (recv(mock.socket, packet, sizeof(packet), MSG_DONTWAIT) == length)
				memcpy(&heard, body, sizeof(heard));
		}
	}
	assert_int_equal(heard.refusal, OL_REFUSE_VERSION);
	snprintf(cause, sizeof(cause), "wire version %u,", OL_WIRE_VERSION + 1);
	assert_refused(a, FI_ECONNREFUSED, cause);
	HERE(exchange(c, a, LARGE));
	close(mock.socket);
}

/* A server's connected endpoints, with clients that die, and with many that are idle. */
#include "tests/api/support/listener.h"
#include "tests/field/field.h"

static void connect_and_wait(int socket)
{
	struct sockaddr_in address;

	hear(socket, &address, sizeof(address));
	struct peer *peer = MSG_PEER();

	OK(fi_connect(peer->ep, &address, NULL, 0));
	EVENT(peer, FI_CONNECTED, peer->ep);
	POST(fi_tinject(peer->ep, NULL, 0, 0, 1));
	for (;;)
		meet(socket);
}

TEST(a_kill_ends_an_idle_connection_and_no_other, ALONE)
{
	const struct remote client = {.child = spawn(connect_and_wait)};
	CONNECTED(bystander, server);
	struct fid_ep *other = server->ep;

	tell(client.child.socket, &listener.address, sizeof(listener.address));
	HERE(accept_next(&listener));
	RECEIVE(server, .tag = 1);
	DONE(server, RECEIVED);
	RECEIVE(server, .tag = 2);
	idle(50);
	kill_remote(&client);
	const uint64_t start = now_ms();

	EVENT(server, FI_SHUTDOWN, server->ep);
	report_time("noticing", start);
	assert_int_not_equal(HERE(outcome(server, RECEIVED)).entry.err, 0);
	assert_true(was_alerted("peer"));
	server->ep = other;
	ARRIVE(server, bystander);
}

static void listen_and_never_answer(int socket)
{
	const struct listener listener = LISTENER();

	tell(socket, &listener.address, sizeof(listener.address));
	HERE(take_request(&listener));
	for (;;)
		meet(socket);
}

TEST(a_listeners_death_refuses_its_clients, ALONE | NO_LINK)
{
	const struct remote server = {.child = spawn(listen_and_never_answer)};
	struct peer *client = MSG_PEER();
	struct sockaddr_in address;

	hear(server.child.socket, &address, sizeof(address));
	OK(fi_connect(client->ep, &address, NULL, 0));
	meet(server.child.socket);
	kill_remote(&server);
	CM_ERROR(client, FI_ECONNREFUSED, client->ep);
}

TEST(a_request_that_is_taken_and_never_accepted_times_out, ALONE | NO_LINK)
{
	setenv("FI_ONLOAD_PEER_TIMEOUT", "1.5", 1);
	const struct listener listener = LISTENER();
	struct peer *client = MSG_PEER();

	OK(fi_connect(client->ep, &listener.address, NULL, 0));
	HERE(take_request(&listener));
	CM_ERROR(client, FI_ETIMEDOUT, client->ep);
	assert_true(was_alerted("has not accepted"));
}

enum {
	FEW = 8,
	MANY = 72
};

static void connect_many(int socket)
{
	struct sockaddr_in address;

	hear(socket, &address, sizeof(address));
	struct peer *peer = MSG_PEER(.state = NO_ENDPOINT);

	for (int i = 0; i < MANY; i++) {
		struct fid_ep *ep = open_endpoint(peer, peer->info, peer->cq);

		OK(fi_connect(ep, &address, NULL, 0));
		EVENT(peer, FI_CONNECTED, ep);
		POST(fi_tinject(ep, NULL, 0, 0, 0));
		meet(socket);
	}
	meet(socket);
}

TEST(an_idle_connection_takes_little_memory_and_only_over_tcp_a_descriptor,
     ALONE | HEAVY | NOT_VERBS)
{
	const struct child clients = spawn(connect_many);
	const struct listener listener = LISTENER();
	const bool over_tcp = configuration.link == FI_ONLOAD_LINK_TCP;
	size_t heap = 0, descriptors = 0;

	tell(clients.socket, &listener.address, sizeof(listener.address));
	for (int i = 1; i <= MANY; i++) {
		HERE(accept_next(&listener));
		RECEIVE(listener.peer);
		DONE(listener.peer, RECEIVED);
		if (i == FEW) {
			heap = heap_in_use();
			descriptors = count_entries("/proc/self/fd");
		}
		meet(clients.socket);
	}
	/* The listener's own sessions end a little later. */
	UNTIL(count_entries("/proc/self/fd") <= descriptors + (over_tcp ? MANY - FEW : 0));
	const size_t each = (heap_in_use() - heap) / (MANY - FEW);

	printf("# %zu bytes each\n", each);
	assert_in_range(each, 1, configuration.link == FI_ONLOAD_LINK_SHM ? 2048 : 4096);
	meet(clients.socket);
	join(clients);
}

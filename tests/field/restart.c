/* Peers that come late, come back, or come and go. */
#include <netinet/in.h>
#include <sys/wait.h>

#include "tests/field/field.h"

TEST(a_late_peer_is_reached, ALONE)
{
	struct remote b = REMOTE(AT("7101"));
	struct peer *a = PEER(AT("7100"));
	fi_addr_t address;

	GIVES(fi_av_insertsvc(a->av, "127.0.0.1", "7101", &address, 0, NULL), 1);
	POST(try_send(a->ep, address, MESSAGE(.tag = 1)));
	idle(50);
	introduce_remote(a, &b);
	assert_int_equal(b.address, address);
	HERE(outcome(a, SENT));
	ECHO(a, &b, LARGE);
	finish_remote(&b);
}

/* As when it starts between the tries over the two links, only the one over UDP finds the peer. */
TEST(a_late_peer_is_reached_over_shm_all_the_same, ALONE | CALLER | NOT_VERBS | NOT_IP)
{
	const struct sockaddr_in place = {AF_INET, htons(7105), {htonl(INADDR_LOOPBACK)}};
	struct peer *a = PEER(AT("7104"));
	int relay = socket(AF_INET, SOCK_DGRAM, 0);
	char hello[512];

	OK(bind(relay, (const void *)&place, sizeof(place)));
	POST(try_send(a->ep, insert_name(a->av, &place), MESSAGE(.tag = 1)));
	const ssize_t length = recv(relay, hello, sizeof(hello), 0);

	close(relay);
	a->away = true;
	struct peer *b = PEER(AT("7105"));

	relay = socket(AF_INET, SOCK_DGRAM, 0);
	GIVES(sendto(relay, hello, (size_t)length, 0, (const void *)&place, sizeof(place)), length);
	close(relay);
	idle(20);
	a->away = false;
	RECEIVE(b, .tag = 1);
	DONE(a, SENT);
	DONE(b, RECEIVED);
}

static void assert_nothing_old(struct peer *peer, fi_addr_t parent, size_t tag)
{
	RECEIVE(peer, .tag = tag, .flags = FI_PEEK);
	FAILED(peer, RECEIVED, FI_ENOMSG);
}

/* The second takes over the first's address before the survivor can notice anything. */
static struct peer *survive_restart(struct remote *second)
{
	struct remote first = REMOTE(AT("7103"));

	*second = REMOTE(AT("7103"));
	setenv("FI_ONLOAD_PEER_TIMEOUT", "5", 1);
	struct peer *a = PEER(AT("7102"));

	introduce_remote(a, &first);
	ECHO(a, &first, SMALL);
	idle(600);
	kill_remote(&first);
	introduce_remote(a, second);
	assert_int_equal(second->address, first.address);
	return a;
}

TEST(a_restarted_peer_is_reached, ALONE)
{
	struct remote b;
	struct peer *a = survive_restart(&b);

	POST(fi_tsend(a->ep, blank(LARGE), LARGE, NULL, b.address, 9, RECEIVED));
	assert_int_not_equal(HERE(outcome(a, RECEIVED)).entry.err, 0);
	assert_int_equal(reach(a, b.address), 0);
	ECHO(a, &b, LARGE);
	ORDER(&b, assert_nothing_old, 9);
	finish_remote(&b);
}

static void receive_one(struct peer *peer, fi_addr_t parent, size_t tag)
{
	RECEIVE(peer, .tag = tag);
	DONE(peer, RECEIVED);
}

/* Injects are never answered for, and these few do not fill a ring. */
TEST(a_restarted_peer_is_reached_by_injects, ALONE | ENGINE)
{
	struct remote b;
	struct peer *a = survive_restart(&b);

	begin_order(&b, receive_one, 9);
	for (int i = 0; i < 200 && !was_said("peer 127.0.0.1:7103"); i++) {
		POST(fi_tinject(a->ep, NULL, 0, b.address, 9));
		idle(100);
	}
	idle(50);
	POST(fi_tinject(a->ep, NULL, 0, b.address, 9));
	end_order(&b);
	finish_remote(&b);
	drop_failed_injects(a);
}

static int client_count(void)
{
	return at_full_scale() && !configuration.verbs ? 10000 : 120;
}

/* Each makes one request in a process of its own, and every other one leaves without a word. */
static void run_clients(int socket)
{
	char server[NAME_BYTES];

	hear(socket, server, sizeof(server));
	for (int i = 0; i < client_count(); i++) {
		const pid_t pid = fork_dependent();
		int status;

		if (!pid) {
			struct peer *client = PEER();

			assert_int_equal(reach(client, insert_name(client->av, server)), 0);
			if (i % 2)
				close_peers();
			_exit(0);
		}
		assert_int_equal(waitpid(pid, &status, 0), pid);
		assert_int_equal(status, 0);
	}
}

TEST(short_lived_clients_leave_nothing_behind, ALONE | ENGINE | HEAVY)
{
	const struct child clients = spawn(run_clients);
	struct peer *server = PEER(.cq = {.wait_obj = FI_WAIT_UNSPEC});
	const size_t descriptors = count_entries("/proc/self/fd");
	char name[NAME_BYTES] = {0};
	struct fi_cq_tagged_entry entry;
	size_t heap_early = 0;

	OK(fi_getname(&server->ep->fid, name, &(size_t){NAME_BYTES}));
	tell(clients.socket, name, sizeof(name));
	for (int i = 0; i < client_count(); i++) {
		RECEIVE(server, .tag = 1);
		GIVES(fi_cq_sread(server->cq, &entry, 1, NULL, -1), 1);
		if (i < 100)
			heap_early = heap_in_use() > heap_early ? heap_in_use() : heap_early;
	}
	printf("# the heap held %zu KiB after 100 clients, and %zu KiB after %d\n",
	       heap_early >> 10, heap_in_use() >> 10, client_count());
	assert_in_range(heap_in_use(), 0, heap_early + (1 << 20));
	HERE(join(clients));
	assert_in_range(count_entries("/proc/self/fd"), 0, descriptors + 2);
	/* Half of them were found to be dead, save those that no later one has visited. */
	UNTIL(times_said("> peer ") >= 15);
}

enum {
	BURSTS = 25,
	BURST = 24
};

/* The clients of a burst connect all at once, and all leave without a word. */
static void run_bursts(int socket)
{
	char server[NAME_BYTES];

	hear(socket, server, sizeof(server));
	for (int burst = 0; burst < BURSTS; burst++) {
		const pid_t pid = fork_dependent();
		struct peer *clients[BURST];
		int status;

		for (int i = 0; !pid && i < BURST; i++)
			clients[i] = PEER();
		for (int i = 0; !pid && i < BURST; i++)
			POST(try_send(clients[i]->ep, insert_name(clients[i]->av, server),
				      MESSAGE(.flags = FI_DELIVERY_COMPLETE)));
		for (int i = 0; !pid && i < BURST; i++)
			DONE(clients[i], SENT);
		if (!pid)
			_exit(0);
		assert_int_equal(waitpid(pid, &status, 0), pid);
		assert_int_equal(status, 0);
	}
}

TEST(clients_that_come_in_bursts_are_found_dead_too, ALONE | CALLER | HEAVY | NOT_VERBS | NOT_IP)
{
	const struct child clients = spawn(run_bursts);
	struct peer *server = PEER();
	char name[NAME_BYTES] = {0};

	OK(fi_getname(&server->ep->fid, name, &(size_t){NAME_BYTES}));
	tell(clients.socket, name, sizeof(name));
	for (int i = 0; i < BURSTS * BURST; i++) {
		RECEIVE(server, .tag = 0);
		DONE(server, RECEIVED);
	}
	HERE(join(clients));
	printf("# %zu of %d were found dead\n", times_said("> peer "), BURSTS * BURST);
	assert_true(times_said("> peer ") > BURSTS * BURST - 200);
}

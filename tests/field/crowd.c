/* Many peers and endpoints on this node. */
#include <sys/resource.h>

#include "api/endpoint.h"
#include "tests/field/field.h"

enum {
	CROWD = 44,
	LONG_FRAME = 1000
};

enum fate {
	COMPUTING,
	STOPPED,
	KILLED
};

/* Together they get more than the sender's shared memory holds. */
static size_t share_of(int member)
{
	return member < 6 ? 16 : 1;
}

static void open_crowd(int socket)
{
	struct peer *members[CROWD];
	void *into = blank(LONG_FRAME);

	for (int i = 0; i < CROWD; i++) {
		members[i] = PEER();
		swap_names(members[i], socket);
		RECEIVE(members[i]);
		DONE(members[i], RECEIVED);
	}
	meet(socket);
	/* Unlike hear(), this does not poll. */
	GIVES(read(socket, &(char){0}, 1), 1);
	for (int i = 0; i < CROWD; i++) {
		for (size_t count = share_of(i); count--;) {
			RECEIVE(members[i], into, LONG_FRAME, .tag = 1);
			DONE(members[i], RECEIVED);
			assert_pattern(into, LONG_FRAME, i);
		}
	}
}

static void outlast_crowd(enum fate fate)
{
	const struct remote crowd = {spawn(open_crowd)};
	fi_addr_t addresses[CROWD];

	PAIR(a, c);
	for (int i = 0; i < CROWD; i++) {
		addresses[i] = swap_names(a, crowd.child.socket);
		POST(fi_tinject(a->ep, NULL, 0, addresses[i], 0));
	}
	meet(crowd.child.socket);
	ARRIVE(a, c);
	if (fate == STOPPED)
		stop_remote(&crowd);
	else
		idle(600); /* until nothing watches them any more */
	if (fate == KILLED)
		kill_remote(&crowd);
	for (int i = 0; i < CROWD; i++) {
		for (size_t count = share_of(i); count--;) {
			POST(fi_tsend(a->ep, patterned(LONG_FRAME, i), LONG_FRAME, NULL,
				      addresses[i], 1, SENT));
			HERE(outcome(a, SENT));
		}
	}
	HERE(exchange(a, c, MEDIUM));

	/* An answer that is streamed. */
	const struct region region = expose_memory(a, patterned(LARGE, 7), LARGE, REMOTE_ACCESS);
	void *into = blank(LARGE);

	READ(c, a, &region, 0, into, LARGE);
	DONE(c, SENT);
	assert_pattern(into, LARGE, 7);
	if (fate == KILLED) {
		/* So that each death is found, and reported, before the endpoint closes. */
		FOR_EACH(address, addresses)
		{
			POST(try_send(a->ep, *address, MESSAGE(.flags = FI_DELIVERY_COMPLETE)));
			assert_int_not_equal(HERE(outcome(a, SENT)).entry.err, 0);
		}
		drop_failed_injects(a);
		return;
	}
	OK(kill(crowd.child.pid, SIGCONT));
	tell(crowd.child.socket, "", 1);
	HERE(join(crowd.child));
}

TEST(the_dead_do_not_block_the_living, ALONE | NOT_VERBS | NOT_IP | HEAVY)
{
	outlast_crowd(KILLED);
}

TEST(the_computing_do_not_block_the_others, ALONE | ENGINE | NOT_VERBS | NOT_IP | HEAVY)
{
	outlast_crowd(COMPUTING);
}

TEST(the_stopped_do_not_block_the_others, ALONE | NOT_VERBS | NOT_IP)
{
	outlast_crowd(STOPPED);
}

static void open_strangers(int socket)
{
	for (int i = 0; i < CROWD; i++)
		swap_names(PEER(), socket);
	pause();
}

/* The kernel charges a datagram to its sender's socket until it is read. */
TEST(unread_handshakes_do_not_block_the_others, ALONE | ENGINE | NOT_VERBS | NOT_IP | HEAVY)
{
	const struct remote crowd = {spawn(open_strangers)};
	fi_addr_t addresses[CROWD];

	/* This makes the repeats come sooner. */
	setenv("FI_ONLOAD_PEER_TIMEOUT", "0.4", 1);
	struct peer *a = PEER();

	for (int i = 0; i < CROWD; i++)
		addresses[i] = swap_names(a, crowd.child.socket);
	stop_remote(&crowd);
	FOR_EACH(address, addresses)
	POST(try_send(a->ep, *address, MESSAGE(.context = context(0))));
	idle(1500);
	unsetenv("FI_ONLOAD_PEER_TIMEOUT");
	HERE(exchange(a, PEER(), LARGE));
	kill_remote(&crowd);
	for (int i = 0; i < CROWD; i++)
		assert_int_not_equal(HERE(outcome(a, context(0))).entry.err, 0);
}

static size_t pollers_of(const struct peer *peer)
{
	const struct ol_ep *ep = ol_container_of(peer->ep, struct ol_ep, fid);
	struct ol_progress *progress = &ep->endpoint->proto->domain->progress;
	size_t count = 0;

	ol_list_for_each(node, &progress->pollers)
		count++;
	return count;
}

/* With no engine, so that the domain's pollers can be counted from here. */
TEST(idle_endpoints_are_not_polled_but_wake, ALONE | CALLER)
{
	struct fid_ep *eps[12];
	fi_addr_t addresses[COUNT(eps)];

	PAIR(a, b);
	for (size_t i = 0; i < COUNT(eps); i++) {
		char name[NAME_BYTES];

		eps[i] = open_endpoint(b, b->info, b->cq);
		OK(fi_enable(eps[i]));
		OK(fi_getname(&eps[i]->fid, name, &(size_t){NAME_BYTES}));
		addresses[i] = insert_name(a->av, name);
	}
	for (int round = 0; round < 3; round++) {
		for (size_t i = 0; i < COUNT(eps); i++) {
			POST(try_receive(eps[i], FI_ADDR_UNSPEC, MESSAGE(.tag = i)));
			POST(fi_tinject(a->ep, NULL, 0, addresses[i], i));
			DONE(b, RECEIVED);
		}
		while (pollers_of(b) > 2)
			idle(10);
	}
}

static void limit_descriptors_to(struct peer *peer, fi_addr_t parent, size_t count)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = count;
	OK(setrlimit(RLIMIT_NOFILE, &limit));
}

TEST(more_peers_than_descriptors, ALONE | ENGINE | NOT_VERBS | NOT_SHM | HEAVY)
{
	static struct peer *peers[64];
	struct remote b = REMOTE();
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ORDER(&b, limit_descriptors_to, 48);
	for (size_t i = 0; i < COUNT(peers); i++)
		peers[i] = PEER();
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < COUNT(peers); i++)
			POST(try_send(peers[i]->ep, insert_name(peers[i]->av, b.name),
				      MESSAGE(.tag = 1, .flags = FI_DELIVERY_COMPLETE)));
		for (size_t i = 0; i < COUNT(peers); i++)
			DONE(peers[i], SENT);
	}
	ECHO(a, &b, LARGE);
	assert_false(was_said("ulimit"));
	finish_remote(&b);
}

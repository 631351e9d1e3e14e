/* Closing at awkward moments, and being killed. */
#include "tests/field/field.h"

static void send_large(struct peer *peer, fi_addr_t parent, size_t unused)
{
	POST(fi_tsend(peer->ep, blank(LARGE), LARGE, NULL, parent, 1, SENT));
}

static void await_failure(struct peer *peer, fi_addr_t parent, size_t unused)
{
	assert_int_not_equal(HERE(outcome(peer, SENT)).entry.err, 0);
}

TEST(closing_with_work_pending_fails_the_other_side, ALONE)
{
	struct remote b = REMOTE();
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	RECEIVE(a, blank(LARGE), LARGE, .tag = 2);
	ORDER(&b, send_large, 0);
	send_large(a, b.address, 0);
	release(a, &a->ep->fid);
	ORDER(&b, await_failure, 0);
	finish_remote(&b);
	assert_false(was_said("undelivered"));
}

TEST(closing_after_a_death_does_not_wait_for_the_timeout, ALONE | NOT_UD)
{
	struct remote b = REMOTE();

	setenv("FI_ONLOAD_PEER_TIMEOUT", "60 min", 1);
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	stop_remote(&b);
	for (int i = 0; i < 1000; i++)
		POST(fi_tinject(a->ep, &i, sizeof(i), b.address, 1));
	kill_remote(&b);
	/* The loss is told once: by an entry if the death is noticed first, else by the close. */
	const int result = HERE(close_owned(a, &a->ep->fid));

	assert_true(result < 0 || fi_cq_read(a->cq, NULL, 0) == -FI_EAVAIL);
	assert_true(was_alerted("may not have arrived"));
	drop_failed_injects(a);
}

TEST(closing_gives_up_on_a_stopped_peer_and_says_so, ALONE | NOT_VERBS | NOT_IP | ENGINE)
{
	struct remote b = REMOTE();

	setenv("FI_ONLOAD_PEER_TIMEOUT", "0.5", 1);
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	stop_remote(&b);
	for (int i = 0; i < 1000; i++)
		POST(fi_tinject(a->ep, &i, sizeof(i), b.address, 1));
	GIVES(close_owned(a, &a->ep->fid), -FI_ETIMEDOUT);
	assert_true(was_alerted("undelivered"));
	kill_remote(&b);
}

/* Without an engine, `b` hears nothing of it until it has started to fetch. */
TEST(a_withdrawn_message_is_never_read_from_its_old_buffer, CALLER | NOT_VERBS | NOT_IP)
{
	struct peer *a = PEER(.state = NO_ENDPOINT), *b = PEER();
	void *data = patterned(LARGE, 1), *into = blank(LARGE);
	struct fid_ep *scalable, *sender;

	OK(fi_scalable_ep(a->domain, a->info, &scalable, NULL));
	own(a, &scalable->fid);
	OK(fi_scalable_ep_bind(scalable, &a->av->fid, 0));
	OK(fi_tx_context(scalable, 0, NULL, &sender, NULL));
	OK(fi_ep_bind(sender, &a->cq->fid, FI_TRANSMIT));
	OK(fi_enable(scalable));
	OK(fi_enable(sender));
	POST(fi_tsend(sender, data, LARGE, NULL, address_of(a, b), 1, SENT));
	do
		RECEIVE(b, .tag = 1, .flags = FI_PEEK);
	while (progress(), HERE(outcome(b, RECEIVED)).entry.err);

	OK(fi_close(&sender->fid));
	fill_pattern(data, LARGE, 2);
	RECEIVE(b, into, LARGE, .tag = 1);
	FAILED(b, RECEIVED, FI_ECONNRESET);
}

static size_t count_sockets(void)
{
	FILE *table = fopen("/proc/net/unix", "re");
	char line[512];
	size_t count = 0;

	assert_non_null(table);
	while (fgets(line, sizeof(line), table))
		count += strstr(line, "@onload") != NULL;
	fclose(table);
	return count;
}

static size_t count_leftovers(void)
{
	return count_entries("/dev/shm") + count_sockets();
}

TEST(a_killed_job_leaves_nothing, ALONE | NOT_VERBS | ENGINE)
{
	struct remote ranks[6];

	for (size_t i = 0; i < COUNT(ranks); i++)
		ranks[i] = REMOTE();
	struct peer *a = PEER();
	const size_t before = count_leftovers();

	for (size_t i = 0; i < COUNT(ranks); i++) {
		introduce_remote(a, &ranks[i]);
		if (i % 2)
			ECHO(a, &ranks[i], LARGE);
		else
			POST(try_send(a->ep, ranks[i].address, MESSAGE(.tag = 1)));
		kill_remote(&ranks[i]);
		if (i % 2 == 0)
			HERE(outcome(a, SENT));
	}
	assert_int_equal(count_leftovers(), before);
}

enum {
	RANKS = 3
};

/* The ranks pass a message round a ring, say so, and go on until they are killed. */
static void run_rank(int rank, int ready)
{
	static const char *const ports[RANKS] = {"7120", "7121", "7122"};
	struct peer *peer = PEER(AT(ports[rank]));
	void *out = patterned(LARGE, 1), *into = blank(LARGE);
	fi_addr_t next;

	GIVES(fi_av_insertsvc(peer->av, "127.0.0.1", ports[(rank + 1) % RANKS], &next, 0, NULL), 1);
	for (bool first = true;; first = false) {
		RECEIVE(peer, into, LARGE);
		POST(try_send(peer->ep, next, MESSAGE(out, LARGE)));
		if (HERE(outcome(peer, SENT)).entry.err || HERE(outcome(peer, RECEIVED)).entry.err)
			pause();
		assert_pattern(into, LARGE, 1);
		if (first)
			GIVES(write(ready, "", 1), 1);
	}
}

TEST(a_job_that_is_killed_can_start_again_under_the_same_names,
     ALONE | NOT_VERBS | ENGINE | NO_LINK)
{
	const size_t before = count_leftovers();

	for (unsigned launch = 0; launch < (at_full_scale() ? 200 : 10); launch++) {
		struct remote ranks[RANKS];
		int ready[2];

		OK(pipe(ready));
		for (int rank = 0; rank < RANKS; rank++) {
			ranks[rank].child = (struct child){fork_dependent(), -1};
			if (!ranks[rank].child.pid)
				run_rank(rank, ready[1]);
		}
		/* Every other launch is cut short somewhere in its start. */
		if (launch % 2 == 0)
			pause_us(launch * 397 % 6000);
		for (int rank = 0; launch % 2 && rank < RANKS; rank++)
			GIVES(read(ready[0], &(char){0}, 1), 1);
		FOR_EACH(rank, ranks)
		kill_remote(rank);
		close(ready[0]);
		close(ready[1]);
		assert_int_equal(count_leftovers(), before);
	}
}

/* Receives that are directed at a peer that dies, closes, pauses or restarts. */
#include <pthread.h>
#include <time.h>

#include "tests/field/field.h"

static void await_tag(struct peer *a, const struct remote *b, uint64_t tag)
{
	POST(try_receive(a->ep, b->address, MESSAGE(.tag = tag, .context = context(tag))));
}

static void send_large(struct peer *peer, fi_addr_t parent, size_t tag)
{
	POST(fi_tsend(peer->ep, blank(LARGE), LARGE, NULL, parent, tag, SENT));
}

TEST(a_kill_fails_the_receives_directed_at_it, ALONE)
{
	struct remote b = REMOTE();
	PAIR(a, c);

	introduce_remote(a, &b);
	ORDER(&b, send_large, 4);
	ORDER(&b, send_tag, 1);
	RECEIVE(a, .tag = 2);
	RECEIVE_FROM(a, c, .tag = 2);
	await_tag(a, &b, 2);
	POST(try_receive(a->ep, b.address,
			 MESSAGE(blank(MEDIUM), MEDIUM, .tag = UNTAGGED, .flags = FI_MULTI_RECV,
				 .context = context(3))));
	const uint64_t start = now_ms();

	kill_remote(&b);
	HERE(assert_lost(a, context(3), &b));
	report_time("a kill was noticed by a receive", start);
	HERE(assert_lost(a, context(2), &b));

	/* What it sent whole is still there; what it only offered, or never sent, is not. */
	await_tag(a, &b, 1);
	DONE(a, context(1));
	for (uint64_t tag = 4; tag <= 5; tag++) {
		await_tag(a, &b, tag);
		HERE(assert_lost(a, context(tag), &b));
	}
	for (int i = 0; i < 2; i++) {
		SEND(c, a, .tag = 2);
		DONE(c, SENT);
		DONE(a, RECEIVED);
	}
}

static void die_soon(struct peer *peer, fi_addr_t parent, size_t milliseconds)
{
	idle((unsigned)milliseconds);
	raise(SIGKILL);
}

static uint64_t cpu_us(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return (uint64_t)used.tv_sec * 1000000 + (uint64_t)used.tv_nsec / 1000;
}

TEST(a_blocked_reader_sleeps_and_hears_of_a_death, ALONE)
{
	const int wait = at_full_scale() ? 30000 : 300;
	struct remote b = REMOTE();
	struct peer *a = PEER(.cq.wait_obj = FI_WAIT_UNSPEC);
	struct fi_cq_tagged_entry entry;

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	await_tag(a, &b, 1);
	const uint64_t before = cpu_us();

	GIVES(fi_cq_sread(a->cq, &entry, 1, NULL, wait), -FI_EAGAIN);
	const double percent = (double)(cpu_us() - before) / wait / 10;

	printf("# an idle wait of %d ms took %.2f%% of a core\n", wait, percent);
	/* Emulation, and a short wait, make the start-up count for too much. */
	assert_true(percent < 1 || !at_full_scale() || configuration.verbs);
	begin_order(&b, die_soon, 50);
	GIVES(fi_cq_sread(a->cq, &entry, 1, NULL, -1), -FI_EAVAIL);
	HERE(assert_lost(a, context(1), &b));
	kill_remote(&b);
}

static void *read_blocking(void *cq)
{
	struct fi_cq_tagged_entry entry;

	assert_code(fi_cq_sread(cq, &entry, 1, NULL, -1), -FI_EAVAIL);
	return NULL;
}

TEST(so_it_does_if_another_thread_posts, ALONE | ENGINE | NOT_VERBS | NOT_IP)
{
	struct remote b = REMOTE();
	struct peer *a = PEER(.cq.wait_obj = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE);
	pthread_t reader;

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	OK(pthread_create(&reader, NULL, read_blocking, a->cq));
	pause_us(600000);
	kill_remote(&b);
	await_tag(a, &b, 1);
	OK(pthread_join(reader, NULL));
	HERE(assert_lost(a, context(1), &b));
}

TEST(a_goodbye_leaves_them_posted, ALONE)
{
	struct remote b = REMOTE();

	setenv("FI_ONLOAD_PEER_TIMEOUT", "60 min", 1);
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ORDER(&b, send_tag, 1);
	await_tag(a, &b, 2);
	finish_remote(&b);
	await_tag(a, &b, 3);
	idle(700);
	for (uint64_t tag = 2; tag <= 3; tag++) {
		OK(fi_cancel(&a->ep->fid, context(tag)));
		FAILED(a, context(tag), FI_ECANCELED);
	}
}

static void reach_parent(struct peer *peer, fi_addr_t parent, size_t unused)
{
	reach(peer, parent);
}

/* Over rc a wrong key breaks the queue pair. */
TEST(so_does_a_broken_connection, ALONE | RC_ONLY)
{
	struct remote b = REMOTE();
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	await_tag(a, &b, 1);
	POST(fi_read(a->ep, blank(SMALL), SMALL, NULL, b.address, b.region.address + HUGE,
		     b.region.key, SENT));
	FAILED(a, SENT, FI_EACCES);
	idle(700);
	ORDER(&b, reach_parent, 0);
	DONE(a, context(1));
	finish_remote(&b);
}

TEST(at_a_fixed_address_later_ones_wait_for_the_successor, ALONE)
{
	struct remote first = REMOTE(AT("7111")), second = REMOTE(AT("7111"));
	struct peer *a = PEER(AT("7110"));

	introduce_remote(a, &first);
	ECHO(a, &first, SMALL);
	await_tag(a, &first, 1);
	kill_remote(&first);
	const struct fi_cq_err_entry lost = HERE(outcome(a, context(1))).entry;

	assert_int_not_equal(lost.err, 0);
	assert_non_null(strstr(lost.err_data, "127.0.0.1:7111"));
	await_tag(a, &first, 2);
	idle(400);
	introduce_remote(a, &second);
	ORDER(&second, send_tag, 2);
	DONE(a, context(2));
	finish_remote(&second);
}

/* Messages that have no receive. */
#include <sys/wait.h>

#include "tests/field/field.h"

enum {
	HEADERS = 2000,
	HEADER_BYTES = 300, /* with its share of the indexes and of the allocator's overhead */
	SENDERS_MAX = 16
};

static struct flood {
	size_t senders;
	uint64_t count; /* from each */
	size_t size;
	bool injects;
	size_t cap;
	bool absent; /* each sender is stopped while the later ones connect */
} flood;

/* Messages differ in their tags, and in a few contents. */
static uint64_t seed_of(uint64_t tag)
{
	return tag % 7;
}

static void send_flood(struct peer *peer, fi_addr_t parent, size_t unused)
{
	void *contents[7], *reused = blank(flood.size);

	for (size_t i = 0; i < COUNT(contents); i++)
		contents[i] = patterned(flood.size, i);
	for (uint64_t tag = 0; tag < flood.count; tag++) {
		const void *data = contents[seed_of(tag)];

		if (flood.injects)
			POST(fi_tinject(peer->ep, memcpy(reused, data, flood.size), flood.size,
					parent, tag));
		else
			POST(fi_tsend(peer->ep, data, flood.size, NULL, parent, tag, SENT));
	}
	POST(fi_tinject(peer->ep, NULL, 0, parent, flood.count));
}

static void stop_then_flood(struct peer *peer, fi_addr_t parent, size_t unused)
{
	OK(raise(SIGSTOP));
	send_flood(peer, parent, 0);
}

static void await_flood(struct peer *peer, fi_addr_t parent, size_t unused)
{
	for (uint64_t i = 0; i < flood.count; i++)
		DONE(peer, SENT);
}

static void receive_from(struct peer *b, fi_addr_t from, void *data, size_t size, uint64_t tag)
{
	POST(try_receive(b->ep, from, MESSAGE(data, size, .tag = tag)));
	assert_int_equal(DONE(b, RECEIVED).len, size);
	assert_pattern(data, size, seed_of(tag));
}

static void withstand(struct flood plan)
{
	struct remote senders[SENDERS_MAX];
	const struct remote *end = senders + plan.senders;
	void *data = blank(plan.size);
	char cap[32];

	flood = plan;
	for (size_t i = 0; i < plan.senders; i++)
		senders[i] = REMOTE();
	snprintf(cap, sizeof(cap), "%zu", plan.cap);
	setenv("FI_ONLOAD_UNEXPECTED_BYTES", cap, 1);
	struct peer *b = PEER();

	for (size_t i = 0; i < plan.senders; i++) {
		introduce_remote(b, &senders[i]);
		ORDER(&senders[i], send_tag, plan.count);
		receive_from(b, senders[i].address, data, 0, plan.count);
		if (plan.absent) {
			begin_order(&senders[i], stop_then_flood, 0);
			assert_int_equal(waitpid(senders[i].child.pid, NULL, WUNTRACED),
					 senders[i].child.pid);
		}
	}
	const size_t before = heap_in_use();

	for (const struct remote *sender = senders; sender < end; sender++) {
		if (plan.absent)
			OK(kill(sender->child.pid, SIGCONT));
		else
			begin_order(sender, send_flood, 0);
	}
	for (const struct remote *sender = senders; sender < end; sender++) {
		receive_from(b, sender->address, data, 0, plan.count);
		end_order(sender);
	}
	const size_t headers = plan.senders * plan.count;
	const size_t growth = heap_in_use() - before;
	const size_t payload = unexpected_bytes(b);

	printf("# %zu messages of %zu bytes from %zu senders: %zu KiB of payload kept, and the "
	       "heap "
	       "grew by %zu KiB\n",
	       headers, plan.size, plan.senders, payload >> 10, growth >> 10);
	assert_in_range(payload, plan.cap / 2, plan.cap);
	/* The links' buffers grow too. */
	assert_in_range(growth, 0, plan.cap + headers * HEADER_BYTES + (4 << 20));
	for (const struct remote *sender = senders; sender < end; sender++) {
		/* One that injects leaves at once. */
		begin_order(sender, plan.injects ? NULL : await_flood, 0);
		for (uint64_t tag = plan.count; tag--;)
			receive_from(b, sender->address, data, plan.size, tag);
		if (plan.injects) {
			HERE(join(sender->child));
		} else {
			end_order(sender);
			finish_remote(sender);
		}
	}
	assert_false(was_said("undelivered"));
}

TEST(payload_is_capped_and_the_last_message_matches_first, ALONE | HEAVY)
{
	if (configuration.verbs)
		withstand((struct flood){2, 60, 7000, false, 512 << 10});
	else
		withstand(at_full_scale() ? (struct flood){16, 10000, 7000, false, 64 << 20}
					  : (struct flood){4, 400, 7000, false, 4 << 20});
}

TEST(injects_keep_to_the_cap_and_outlast_a_close, ALONE)
{
	withstand(at_full_scale() && !configuration.verbs
			  ? (struct flood){16, 60000, 256, true, 64 << 20}
			  : (struct flood){2, 50, 256, true, 8 << 10});
}

/* What an early sender was allowed, it may still believe when later ones have come. */
TEST(senders_that_missed_a_lower_credit_keep_to_the_cap, ALONE | NOT_VERBS)
{
	withstand((struct flood){8, 150, 256, true, 64 << 10, .absent = true});
}

/* Nothing else is pending, so only the recall can find it dead. */
TEST(a_dead_sender_does_not_keep_its_credit, ALONE | NOT_VERBS)
{
	setenv("FI_ONLOAD_UNEXPECTED_BYTES", "64k", 1);
	struct remote a = REMOTE();
	struct peer *b = PEER();

	introduce_remote(b, &a);
	ECHO(b, &a, SMALL);
	idle(600);
	kill_remote(&a);
	for (int i = 0; i < 4; i++) {
		struct peer *late = PEER();

		introduce(late, b);
		ARRIVE(late, b);
	}
	UNTIL(was_said("peer "));
}

/* The windows of these few are to this cap as those of thousands are to the usual one. */
TEST(many_senders_keep_to_the_cap, ALONE | ENGINE | HEAVY | NOT_VERBS)
{
	withstand((struct flood){16, 60, 4000, false, 256 << 10});
}

TEST(large_messages_match_in_reverse, ALONE | HEAVY | NOT_VERBS)
{
	withstand((struct flood){1, at_full_scale() ? 1000 : 100, 64 << 10, false, 0});
}

static void inject_past_the_cap(struct peer *from, struct peer *to)
{
	for (uint64_t tag = 0; tag < 20; tag++)
		SEND(from, to, patterned(200, tag), 200, .tag = tag, .flags = FI_INJECT);
}

TEST(a_rendezvous_inject_completes_without_a_receive, ALONE)
{
	setenv("FI_ONLOAD_UNEXPECTED_BYTES", "1k", 1);
	PAIR(a, b);
	void *into = blank(200);

	inject_past_the_cap(a, b);
	SEND(a, b, .tag = 20, .flags = FI_FENCE);
	for (int i = 0; i <= 20; i++)
		DONE(a, SENT);
	assert_in_range(unexpected_bytes(b), 1, 1024);
	for (uint64_t tag = 0; tag < 20; tag++) {
		RECEIVE(b, into, 200, .ignore = ~0ULL);
		assert_int_equal(DONE(b, RECEIVED).tag, tag);
		assert_pattern(into, 200, tag);
	}
}

/* An MPI's send of this size is an inject, and its receiver may take nothing until all are sent. */
TEST(long_injects_past_the_cap_are_slowed_and_never_stopped, ALONE)
{
	setenv("FI_ONLOAD_UNEXPECTED_BYTES", "64k", 1);
	PAIR(a, b);
	const size_t size = 8192, count = 512;
	void *buffer = blank(size);

	ARRIVE(a, b);
	const uint64_t start = now_ms();

	for (uint64_t tag = 0; tag < count; tag++) {
		fill_pattern(buffer, size, tag);
		POST(fi_tinject(a->ep, buffer, size, address_of(a, b), tag));
	}
	/* At most a link's window of 1 MiB went eagerly, and the rest at 32 MiB a second. */
	assert_true(now_ms() - start >= 80);
	for (uint64_t tag = 0; tag < count; tag++) {
		RECEIVE(b, buffer, size, .ignore = ~0ULL);
		assert_int_equal(DONE(b, RECEIVED).tag, tag);
		assert_pattern(buffer, size, tag);
	}
}

TEST(a_peer_that_came_during_a_flood_sends_freely_after_it, ALONE)
{
	setenv("FI_ONLOAD_UNEXPECTED_BYTES", "64k", 1);
	PAIR(a, b);
	struct peer *late = PEER();
	void *data = blank(1000);

	for (int i = 0; i < 40; i++)
		SEND(a, b, data, 1000, .tag = 1);
	ARRIVE(a, b);
	introduce(late, b);
	ARRIVE(late, b);
	for (int i = 0; i < 40; i++) {
		RECEIVE(b, blank(1000), 1000, .tag = 1);
		DONE(b, RECEIVED);
		DONE(a, SENT);
	}
	ARRIVE(b, late);
	/* It completes with no receive. */
	SEND(late, b, data, 1000);
	DONE(late, SENT);
}

static void inject_and_close(struct peer *peer, fi_addr_t other, size_t unused)
{
	for (uint64_t tag = 0; tag < 500; tag++)
		POST(fi_tinject(peer->ep, blank(200), 200, other, tag));
	release(peer, &peer->ep->fid);
	drop_failed_injects(peer);
}

static void flood_and_close(struct peer *peer, fi_addr_t parent, size_t count)
{
	for (uint64_t tag = 0; tag < count; tag++)
		POST(fi_tinject(peer->ep, patterned(200, seed_of(tag)), 200, parent, tag));
	release(peer, &peer->ep->fid);
}

TEST(a_close_waits_for_as_long_as_its_injects_are_being_received, ALONE | ENGINE | NOT_VERBS)
{
	enum {
		INJECTS = 50
	};
	void *into = blank(200);

	setenv("FI_ONLOAD_PEER_TIMEOUT", "4", 1);
	struct remote a = REMOTE();

	setenv("FI_ONLOAD_UNEXPECTED_BYTES", "0", 1);
	struct peer *b = PEER();

	introduce_remote(b, &a);
	ECHO(b, &a, SMALL);
	begin_order(&a, flood_and_close, INJECTS);
	for (uint64_t tag = 0; tag < INJECTS; tag++) {
		idle(100);
		receive_from(b, a.address, into, 200, tag);
	}
	end_order(&a);
	finish_remote(&a);
}

TEST(a_close_does_not_count_the_time_that_it_was_stopped, ALONE | ENGINE | NOT_VERBS)
{
	void *into = blank(200);

	setenv("FI_ONLOAD_PEER_TIMEOUT", "4", 1);
	struct remote a = REMOTE();

	unsetenv("FI_ONLOAD_PEER_TIMEOUT");
	setenv("FI_ONLOAD_UNEXPECTED_BYTES", "0", 1);
	struct peer *b = PEER();

	introduce_remote(b, &a);
	ECHO(b, &a, SMALL);
	begin_order(&a, flood_and_close, 1);
	idle(300);
	stop_remote(&a);
	idle(4200);
	OK(kill(a.child.pid, SIGCONT));
	idle(300);
	receive_from(b, a.address, into, 200, 0);
	end_order(&a);
	finish_remote(&a);
	assert_false(was_said("undelivered"));
}

TEST(two_that_flood_each_other_can_both_close, ALONE)
{
	setenv("FI_ONLOAD_UNEXPECTED_BYTES", "1k", 1);
	setenv("FI_ONLOAD_PEER_TIMEOUT", "60 min", 1);
	struct remote b = REMOTE();
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	begin_order(&b, inject_and_close, 0);
	inject_and_close(a, b.address, 0);
	end_order(&b);
	finish_remote(&b);
}

/* Returns how many were accepted before the receiver had had enough. */
static uint64_t inject_until_held(struct peer *a, fi_addr_t to)
{
	uint64_t count = 0;

	for (uint64_t accepted_at = now_ms();
	     !was_said("FI_ONLOAD_UNEXPECTED_COUNT") || now_ms() < accepted_at + 100;) {
		const ssize_t result = fi_tinject(a->ep, &count, sizeof(count), to, 0);

		if (result) {
			assert_code(result, -FI_EAGAIN);
		} else {
			count++;
			accepted_at = now_ms();
		}
		progress();
	}
	return count;
}

TEST(past_the_limit_on_headers_senders_wait_and_lose_nothing, ALONE)
{
	setenv("FI_ONLOAD_UNEXPECTED_COUNT", "2000", 1);
	PAIR(a, b);
	const struct region region = expose(a, LARGE);
	const uint64_t count = HERE(inject_until_held(a, address_of(a, b)));

	assert_in_range(count, HEADERS, 10 * HEADERS);
	READ(b, a, &region, 0, blank(LARGE), LARGE);
	DONE(b, SENT);
	for (uint64_t i = 0; i < count; i++) {
		uint64_t number;

		RECEIVE(b, &number, sizeof(number));
		DONE(b, RECEIVED);
		assert_int_equal(number, i);
	}
	HERE(exchange(a, b, MEDIUM));
}

static void inject_numbers(struct peer *peer, fi_addr_t parent, size_t count)
{
	for (uint64_t number = 0; number < count; number++)
		while (fi_tinject(peer->ep, &number, sizeof(number), parent, 0) == -FI_EAGAIN)
			pause_us(200);
}

TEST(sixteen_senders_are_held_back_and_lose_nothing, ALONE | ENGINE | HEAVY | NOT_VERBS)
{
	const size_t limit = at_full_scale() ? 1000000 : 10000;
	struct remote senders[SENDERS_MAX];
	uint64_t next[SENDERS_MAX] = {0};
	size_t most = 0;

	for (size_t i = 0; i < SENDERS_MAX; i++)
		senders[i] = REMOTE();
	if (!at_full_scale())
		setenv("FI_ONLOAD_UNEXPECTED_COUNT", "10000", 1);
	struct peer *b = PEER(.more_caps = FI_SOURCE);

	for (size_t i = 0; i < SENDERS_MAX; i++) {
		introduce_remote(b, &senders[i]);
		ECHO(b, &senders[i], SMALL);
	}
	const size_t before = heap_in_use();

	FOR_EACH(sender, senders)
	begin_order(sender, inject_numbers, limit);
	UNTIL(was_said("FI_ONLOAD_UNEXPECTED_COUNT"));
	idle(100);
	for (size_t i = 0; i < SENDERS_MAX * limit; i++) {
		uint64_t number;

		if (i % limit == 0 && heap_in_use() - before > most)
			most = heap_in_use() - before;
		RECEIVE(b, &number, sizeof(number));
		const fi_addr_t source = HERE(outcome(b, RECEIVED)).source;

		assert_in_range(source, 0, SENDERS_MAX - 1);
		assert_int_equal(number, next[source]++);
	}
	printf("# 16 senders of %zu messages of 8 bytes each: the heap grew by %zu KiB\n", limit,
	       most >> 10);
	/* Each may have a window of them on its way when it is told. */
	assert_in_range(most, 0, (limit + SENDERS_MAX * 4096) * HEADER_BYTES);
	FOR_EACH(sender, senders)
	{
		end_order(sender);
		finish_remote(sender);
	}
}

TEST(a_dead_receiver_holds_nobody_back, ALONE)
{
	setenv("FI_ONLOAD_UNEXPECTED_COUNT", "1", 1);
	struct remote b = REMOTE();
	struct peer *a = PEER();

	introduce_remote(a, &b);
	/* The order to hold back comes before this completion, so nothing is left pending. */
	POST(try_send(a->ep, b.address, MESSAGE(.flags = FI_DELIVERY_COMPLETE)));
	DONE(a, SENT);
	GIVES(try_send(a->ep, b.address, MESSAGE(.tag = 0)), -FI_EAGAIN);
	idle(600);
	kill_remote(&b);
	POST(try_send(a->ep, b.address, MESSAGE(.flags = FI_DELIVERY_COMPLETE)));
	HERE(assert_lost(a, SENT, &b));
}

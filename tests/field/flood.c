/* Messages that have no receive. */
#include "tests/field/field.h"

enum {
	SENDERS = 4,
	FLOOD = 1000,
	FLOOD_SIZE = 7000,
	HEADERS = 2000
};

static void offer_flood(struct peer *peer, fi_addr_t parent, size_t size)
{
	for (uint64_t tag = 0; tag < FLOOD; tag++)
		POST(fi_tsend(peer->ep, patterned(size, tag), size, NULL, parent, tag, SENT));
	POST(fi_tinject(peer->ep, NULL, 0, parent, FLOOD));
}

static void await_flood(struct peer *peer, fi_addr_t parent, size_t unused)
{
	for (int i = 0; i < FLOOD; i++)
		DONE(peer, SENT);
}

TEST(payload_is_capped_and_the_last_message_matches_first, ALONE | HEAVY)
{
	struct remote senders[SENDERS];
	void *data = blank(FLOOD_SIZE);

	for (int i = 0; i < SENDERS; i++)
		senders[i] = REMOTE();
	setenv("FI_ONLOAD_UNEXPECTED_BYTES", "4m", 1);
	struct peer *b = PEER();

	for (int i = 0; i < SENDERS; i++) {
		introduce_remote(b, &senders[i]);
		ECHO(b, &senders[i], SMALL);
	}
	const size_t before = heap_in_use();

	FOR_EACH(sender, senders)
	begin_order(sender, offer_flood, FLOOD_SIZE);
	FOR_EACH(sender, senders)
	{
		POST(try_receive(b->ep, sender->address, MESSAGE(.tag = FLOOD)));
		DONE(b, RECEIVED);
		end_order(sender);
	}
	/* 28 MB were sent. Beside the cap there are headers and the links' buffers. */
	assert_in_range(heap_in_use(), 0, before + (10 << 20));
	FOR_EACH(sender, senders)
	{
		for (uint64_t tag = FLOOD; tag--;) {
			POST(try_receive(b->ep, sender->address,
					 MESSAGE(data, FLOOD_SIZE, .tag = tag)));
			DONE(b, RECEIVED);
			assert_pattern(data, FLOOD_SIZE, tag);
		}
		ORDER(sender, await_flood, 0);
		finish_remote(sender);
	}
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

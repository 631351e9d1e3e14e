/* fi_tagged(3): matching, peek, claim and discard. */
#include <stdio.h>

#include "tests/api/support/support.h"

TEST(every_tag_bit_counts, PLAIN)
{
	PAIR(a, b);

	for (int bit = 0; bit < 64; bit++)
		RECEIVE(b, .tag = 1ULL << bit, .context = context(bit));
	for (int bit = 64; bit--;) {
		POST(fi_tinject(a->ep, NULL, 0, address_of(a, b), 1ULL << bit));
		assert_int_equal(DONE(b, context(bit)).tag, 1ULL << bit);
	}
}

TEST(tagged_and_untagged_never_match, PLAIN)
{
	PAIR(a, b);

	ARRIVE(a, b);
	RECEIVE(b, .ignore = UINT64_MAX);
	POST(fi_inject(a->ep, NULL, 0, address_of(a, b)));
	POST(fi_tinject(a->ep, NULL, 0, address_of(a, b), 5));
	assert_int_equal(DONE(b, RECEIVED).tag, 5);
	RECEIVE(b, .tag = UNTAGGED);
	assert_int_equal(DONE(b, RECEIVED).flags, FI_RECV | FI_MSG);
}

/* A plain list, searched from its oldest entry, says what the provider must do. */
struct model {
	struct item {
		uint64_t tag;
		uint64_t ignore;
		int source; /* -1 for any */
		uint64_t number;
	} items[400];
	size_t count;
};

static bool take_match(struct model *model, const struct item *wanted, struct item *found)
{
	for (size_t i = 0; i < model->count; i++) {
		*found = model->items[i];
		if (((found->tag ^ wanted->tag) & ~(found->ignore | wanted->ignore)) ||
		    (found->source >= 0 && wanted->source >= 0 && found->source != wanted->source))
			continue;
		memmove(&model->items[i], &model->items[i + 1],
			(--model->count - i) * sizeof(*found));
		return true;
	}
	return false;
}

static void match_like_the_model(struct peer *receiver, struct peer *const senders[2])
{
	struct model *posted = blank(sizeof(*posted)), *arrived = blank(sizeof(*arrived));
	const uint64_t steps = configuration.verbs ? 120 : COUNT(posted->items);
	unsigned seed = 1;

	for (uint64_t step = 0; step < steps; step++) {
		struct item item = {(uint64_t)rand_r(&seed) % 6, 0, rand_r(&seed) % 2, step}, found;
		/* Spells of each kind let both queues grow. */
		const bool sending = rand_r(&seed) % 5 < (step / 30 % 2 ? 4 : 1);

		if (sending) {
			SEND(senders[item.source], receiver, .tag = item.tag, .cq_data = step,
			     .flags = FI_REMOTE_CQ_DATA);
			DONE(senders[item.source], SENT);
			ARRIVE(senders[item.source], receiver);
		} else {
			item.ignore = (uint64_t[]){0, 0, 0, 1, 6, 7}[rand_r(&seed) % 6];
			item.source = rand_r(&seed) % 3 - 1;
			RECEIVE_FROM(receiver, item.source < 0 ? NULL : senders[item.source],
				     .tag = item.tag, .ignore = item.ignore,
				     .context = context(step));
		}
		struct model *waiting = sending ? arrived : posted;
		if (take_match(sending ? posted : arrived, &item, &found))
			assert_int_equal(
				DONE(receiver, context(sending ? found.number : step)).data,
				sending ? step : found.number);
		else
			waiting->items[waiting->count++] = item;
		assert_no_completion(receiver);
	}
}

TEST(oldest_eligible_entry_wins, PLAIN)
{
	struct peer *receiver = PEER();

	match_like_the_model(receiver, (struct peer *[]){PEER(), PEER()});
}

TEST(one_order_across_links, NOT_SHM | ALONE)
{
	char links[16];

	snprintf(links, sizeof(links), "shm,%s", configuration.link_name);
	struct peer *receiver = PEER(.links = links);
	match_like_the_model(receiver, (struct peer *[]){PEER(.links = "shm"), PEER()});
	assert_int_not_equal(traffic(receiver->ep, FI_ONLOAD_LINK_SHM).rx_messages, 0);
	assert_int_not_equal(traffic(receiver->ep, configuration.link).rx_messages, 0);
}

TEST(deep_queues_match_in_reverse, PLAIN)
{
	const uint64_t depth = configuration.verbs ? 500 : at_full_scale() ? 100000 : 10000;
	PAIR(a, b);

	for (uint64_t tag = 0; tag < depth; tag++)
		RECEIVE_FROM(b, tag % 2 ? a : NULL, .tag = tag << 20, .context = context(tag));
	for (uint64_t tag = depth; tag--;)
		POST(fi_tinject(a->ep, NULL, 0, address_of(a, b), tag << 20));
	for (uint64_t tag = depth; tag--;)
		assert_int_equal(DONE(b, context(tag)).tag, tag << 20);

	for (uint64_t tag = 0; tag < depth; tag++)
		POST(fi_tinjectdata(a->ep, NULL, 0, ~tag, address_of(a, b), tag));
	ARRIVE(a, b);
	for (uint64_t tag = depth; tag--;) {
		RECEIVE_FROM(b, tag % 2 ? a : NULL, .tag = tag);
		assert_int_equal(DONE(b, RECEIVED).data, ~tag);
	}
}

TEST(sender_is_inserted_after_its_message, PLAIN)
{
	struct peer *a = PEER(), *b = PEER();

	FOR_EACH(size, path_sizes)
	SEND(a, b, patterned(*size, 1), *size);
	ARRIVE(a, b);
	FOR_EACH(size, path_sizes)
	{
		void *into = blank(*size);

		RECEIVE_FROM(b, a, into, *size);
		DONE(b, RECEIVED);
		DONE(a, SENT);
		assert_pattern(into, *size, 1);
	}
}

static void leave_message(struct peer *a, struct peer *b, size_t size, uint64_t tag)
{
	SEND(a, b, patterned(size, tag), size, .tag = tag, .cq_data = 77,
	     .flags = FI_REMOTE_CQ_DATA);
	ARRIVE(a, b);
}

static void assert_found(struct fi_cq_err_entry entry, size_t size, uint64_t tag)
{
	const uint64_t flags = FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA;

	assert_int_equal(entry.flags & flags, flags);
	assert_int_equal(entry.len, size);
	assert_int_equal(entry.tag, tag);
	assert_int_equal(entry.data, 77);
}

static void assert_nothing_waits(struct peer *peer)
{
	RECEIVE(peer, .ignore = UINT64_MAX, .flags = FI_PEEK);
	FAILED(peer, RECEIVED, FI_ENOMSG);
}

TEST(peek_leaves_the_message, PLAIN)
{
	PAIR(a, b);

	FOR_EACH(size, path_sizes)
	{
		void *into = blank(*size);

		assert_nothing_waits(b);
		leave_message(a, b, *size, 9);
		RECEIVE(b, .tag = 8, .flags = FI_PEEK);
		FAILED(b, RECEIVED, FI_ENOMSG);
		RECEIVE_FROM(b, b, .tag = 9, .flags = FI_PEEK);
		FAILED(b, RECEIVED, FI_ENOMSG);
		RECEIVE_FROM(b, a, .tag = 8, .ignore = 1, .flags = FI_PEEK);
		assert_found(DONE(b, RECEIVED), *size, 9);
		RECEIVE(b, into, *size, .tag = 9);
		assert_found(DONE(b, RECEIVED), *size, 9);
		assert_pattern(into, *size, 9);
		DONE(a, SENT);
	}
}

TEST(claim_reserves_the_message, PLAIN)
{
	struct fi_context claims[2];
	PAIR(a, b);

	FOR_EACH(size, path_sizes)
	{
		for (uint64_t i = 0; i < 2; i++) {
			leave_message(a, b, *size, i);
			RECEIVE(b, .ignore = 1, .flags = FI_PEEK | FI_CLAIM, .context = &claims[i]);
			assert_found(DONE(b, &claims[i]), *size, i);
		}
		assert_nothing_waits(b);
		/* Only the context says which is meant. */
		for (uint64_t i = 2; i--;) {
			const size_t room = *size - i;
			void *into = blank(room);

			RECEIVE_FROM(b, b, into, room, .tag = 99, .flags = FI_CLAIM,
				     .context = &claims[i]);
			assert_found(FAILED(b, &claims[i], i ? FI_ETRUNC : 0), room, i);
			assert_pattern(into, room, i);
			DONE(a, SENT);
		}
	}
}

TEST(discard_completes_the_sender, PLAIN)
{
	struct fi_context claim;
	PAIR(a, b);

	FOR_EACH(size, path_sizes)
	{
		void *untouched = blank(*size);

		leave_message(a, b, *size, 1);
		RECEIVE(b, untouched, *size, .tag = 1, .flags = FI_PEEK | FI_DISCARD);
		assert_int_equal(DONE(b, RECEIVED).tag, 1);
		DONE(a, SENT);

		leave_message(a, b, *size, 2);
		RECEIVE(b, .tag = 2, .flags = FI_PEEK | FI_CLAIM, .context = &claim);
		DONE(b, &claim);
		RECEIVE(b, untouched, *size, .flags = FI_CLAIM | FI_DISCARD, .context = &claim);
		DONE(b, &claim);
		DONE(a, SENT);
		assert_nothing_waits(b);
		assert_blank(untouched, *size);
	}
}

TEST(later_message_matches_past_the_payload_limit, ALONE)
{
	enum {
		MESSAGES = 100
	};

	setenv("FI_ONLOAD_UNEXPECTED_BYTES", "32k", 1);
	PAIR(a, b);
	void *into = blank(MEDIUM);

	for (uint64_t tag = 0; tag < MESSAGES; tag++)
		SEND(a, b, patterned(MEDIUM, tag), MEDIUM, .tag = tag);
	for (uint64_t tag = MESSAGES; tag--;) {
		RECEIVE(b, into, MEDIUM, .tag = tag);
		DONE(b, RECEIVED);
		assert_pattern(into, MEDIUM, tag);
		DONE(a, SENT);
	}
}

/* mpi4py's tests drop the buffer after one MPI_Test. */
TEST(a_receive_from_the_endpoint_itself_ends_when_it_matches, NOT_VERBS | NOT_IP)
{
	static const size_t sizes[] = {17, LARGE};
	struct peer *a = PEER();

	FOR_EACH(size, sizes)
	{
		void *into = blank(*size);

		SEND(a, a, patterned(*size, 1), *size, .tag = 1, .flags = FI_MATCH_COMPLETE);
		SEND(a, a, .tag = 2, .context = context(2));
		RECEIVE(a, .tag = 2);
		DONE(a, RECEIVED);
		DONE(a, context(2));
		RECEIVE(a, into, *size, .tag = 1);
		assert_pattern(into, *size, 1);
		DONE(a, RECEIVED);
		DONE(a, SENT);
	}
}

struct collector {
	struct fi_onload_sink sink;
	uint8_t *data;
	size_t taken;
	size_t longest;
	bool disordered;
};

static void collect(struct fi_onload_sink *sink, size_t offset, const void *data, size_t length)
{
	struct collector *collector = (struct collector *)sink;

	collector->disordered |= offset != collector->taken;
	memcpy(collector->data + offset, data, length);
	collector->taken += length;
	if (length > collector->longest)
		collector->longest = length;
}

static void sink_one(struct peer *a, struct peer *b, size_t size, size_t room, bool expected)
{
	struct collector collector = {.sink.take = collect, .data = blank(room)};
	const size_t wanted = size < room ? size : room;

	if (expected)
		RECEIVE(b, &collector.sink, room, .tag = 7, .flags = FI_ONLOAD_SINK);
	SEND(a, b, patterned(size, size), size, .tag = 7);
	if (!expected) {
		ARRIVE(a, b);
		RECEIVE(b, &collector.sink, room, .tag = 7, .flags = FI_ONLOAD_SINK);
	}
	assert_int_equal(HERE(outcome_of(b, RECEIVED, size > room ? FI_ETRUNC : 0)).len, wanted);
	DONE(a, SENT);
	assert_int_equal(collector.taken, wanted);
	assert_false(collector.disordered);
	assert_pattern(collector.data, wanted, size);
	if (a != b)
		assert_in_range(collector.longest, 0, 65536);
}

TEST(a_sink_gets_a_message_in_pieces, PLAIN)
{
	PAIR(a, b);

	for (int expected = 0; expected < 2; expected++) {
		FOR_EACH(size, edge_sizes)
		sink_one(a, b, *size, *size + 1, expected);
		FOR_EACH(size, path_sizes)
		{
			sink_one(a, b, *size, *size - 3, expected);
			sink_one(a, a, *size, *size, expected);
		}
	}
	sink_one(a, b, 600001, 600001, true);
}

TEST(a_sink_is_for_one_tagged_receive, SILENT)
{
	struct peer *a = PEER();
	struct fi_onload_sink sink = {collect};
	const struct iovec parts[] = {{&sink, 1}, {&sink, 1}};

	REFUSED(try_receive(a->ep, FI_ADDR_UNSPEC,
			    MESSAGE(.parts = parts, .part_count = 2, .flags = FI_ONLOAD_SINK)),
		-FI_EINVAL, "one iovec");
	REFUSED(try_receive(a->ep, FI_ADDR_UNSPEC,
			    MESSAGE(&sink, 1, .tag = UNTAGGED, .flags = FI_ONLOAD_SINK)),
		-FI_EBADFLAGS, "receive");
}

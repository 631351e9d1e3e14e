/*
 * Ranks in a ring send numbered short messages while the network fails, for less than the timeout
 * or for more. No operation is ever pending. Each receiver must see its sender's numbers without a
 * gap, until the sender has been told of a loss and has begun a new series.
 */
#include "tests/field/chaos.h"

enum {
	RING = 3
};

struct label {
	uint32_t series;
	uint32_t number;
};

static struct member {
	struct peer *peer;
	struct remote next;
	struct label sent;
	struct label expected;
	struct label arrived;
} ring[RING];

static void post_inbox(struct member *member)
{
	RECEIVE(member->peer, &member->arrived, sizeof(member->arrived));
}

static void check_label(struct member *member)
{
	if (member->arrived.series > member->expected.series)
		member->expected = (struct label){member->arrived.series, 0};
	assert_memory_equal(&member->arrived, &member->expected, sizeof(struct label));
	member->expected.number++;
	post_inbox(member);
}

/* A new series starts only once the failed connection has nothing more to report. */
static void begin_anew(struct member *member)
{
	struct fi_cq_err_entry entry;

	do {
		POST(try_send(member->peer->ep, member->next.address,
			      MESSAGE(.tag = 1, .flags = FI_DELIVERY_COMPLETE)));
		entry = HERE(outcome(member->peer, SENT)).entry;
		assert_int_not_equal(entry.err, 0);
	} while (entry.err != FI_ECONNABORTED);
	reinsert(member->peer, &member->next);
	member->sent = (struct label){member->sent.series + 1, 0};
}

static void take_entries(struct member *member)
{
	struct peer *peer = member->peer;
	struct completion next;
	bool lost = false;

	while (read_completion(peer->cq, &next)) {
		if (next.entry.err)
			lost = true;
		else
			check_label(member);
	}
	if (!lost)
		return;
	begin_anew(member);
	/* At most one of the entries that were put aside meanwhile is the receive's. */
	for (; peer->early_count; peer->early_count--)
		if (!peer->early[peer->early_count - 1].entry.err)
			check_label(member);
}

static void run_ring(uint64_t milliseconds, bool sending)
{
	for (const uint64_t end = now_ms() + milliseconds; now_ms() < end; pause_us(2000)) {
		struct member *member = &ring[roll(RING)];

		take_entries(member);
		if (sending && !fi_tinject(member->peer->ep, &member->sent, sizeof(member->sent),
					   member->next.address, 0))
			member->sent.number++;
	}
}

static bool all_have_arrived(void)
{
	for (size_t i = 0; i < RING; i++)
		if (ring[i].sent.number && memcmp(&ring[i].sent, &ring[(i + 1) % RING].expected,
						  sizeof(struct label)) != 0)
			return false;
	return true;
}

TEST(lose_nothing_in_silence, ALONE | NOT_VERBS | NOT_SHM)
{
	/* TCP takes over a second to show that a host does not answer. */
	const bool over_tcp = configuration.link == FI_ONLOAD_LINK_TCP;
	const unsigned timeout_ms = over_tcp ? 1500 : 300;

	setenv("FI_ONLOAD_PEER_TIMEOUT", over_tcp ? "1500 ms" : "300 ms", 1);
	for (size_t i = 0; i < RING; i++)
		ring[i].peer = PEER();
	for (size_t i = 0; i < RING; i++) {
		struct member *member = &ring[i];

		OK(fi_getname(&ring[(i + 1) % RING].peer->ep->fid, member->next.name,
			      &(size_t){NAME_BYTES}));
		member->next.address = insert_name(member->peer->av, member->next.name);
		post_inbox(member);
	}
	for (unsigned outage = 0; outage < (at_full_scale() ? 200 : 4); outage++) {
		run_ring(60, true);
		set_deaf(NULL, 0, true);
		run_ring(roll(60), true);
		run_ring(outage % 2 ? roll(3 * timeout_ms) : 2 * timeout_ms, false);
		set_deaf(NULL, 0, false);
	}
	run_ring(60, true);
	while (!HERE(all_have_arrived()))
		run_ring(10, false);
	/* Peers with no engine are never timed out. */
	assert_true(ring[0].sent.series + ring[1].sent.series + ring[2].sent.series > 0 ||
		    !configuration.engine);
}

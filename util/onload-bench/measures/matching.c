/* Rank 0 matches N messages of distinct tags, in the order that is worst for a list. */
#include "support.h"
#include "traffic.h"

enum variant {
	POSTED,
	UNEXPECTED,
};

static uint64_t match_posted(struct rank *rank)
{
	struct endpoint *const endpoint = &rank->endpoint;
	const size_t count = rank->trial->value;

	if (rank->index == 1) {
		await_signal(endpoint);
		for (size_t tag = count; tag--;)
			post_send(endpoint, tag, tag);
		return 0;
	}
	for (size_t tag = 0; tag < count; tag++)
		post_receive(endpoint, tag, tag);
	const uint64_t start = ol_now();

	send_signal(endpoint);
	endpoint_drain(endpoint);
	return ol_now() - start;
}

static uint64_t match_unexpected(struct rank *rank)
{
	struct endpoint *const endpoint = &rank->endpoint;
	const size_t count = rank->trial->value;

	if (rank->index == 1) {
		await_signal(endpoint);
		for (size_t tag = 0; tag < count; tag++)
			post_send(endpoint, tag, tag);
		send_signal(endpoint);
		return 0;
	}
	/* Messages keep their order, so the signal shows that all the others are queued. */
	send_signal(endpoint);
	await_signal(endpoint);
	const uint64_t start = ol_now();

	for (size_t tag = count; tag--;)
		post_receive(endpoint, tag, tag);
	endpoint_drain(endpoint);
	return ol_now() - start;
}

static uint64_t match(struct rank *rank, uint64_t iterations)
{
	uint64_t elapsed = 0;

	while (iterations--)
		elapsed += rank->measure->variant == POSTED ? match_posted(rank)
							    : match_unexpected(rank);
	endpoint_drain(&rank->endpoint);
	return elapsed;
}

static void run(struct rank *rank)
{
	const size_t count = rank->trial->value;

	endpoint_pair(rank, &(struct needs){.size = 8, .depth = count});
	rank->figures[0] = rank_time(rank, match) / (double)count / OL_US;
	if (rank->index == 0)
		endpoint_verify(&rank->endpoint);
}

const struct measure matching_measures[] = {
	{"match-posted", "a message, against N receives posted in reverse", run, POSTED, .ranks = 2,
	 .parameter = PARAMETER_ENTRIES, .defaults = "1000", .figures = {{"time", "us", LOWER}}},
	{"match-unexpected", "a receive, against N messages queued in reverse", run, UNEXPECTED,
	 .ranks = 2, .parameter = PARAMETER_ENTRIES, .defaults = "1000",
	 .figures = {{"time", "us", LOWER}}},
	{0},
};

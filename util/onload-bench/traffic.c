#include "traffic.h"

#include "support.h"

static void check_stamp(const struct endpoint *endpoint, uint64_t iteration)
{
	if (ol_unlikely(*endpoint->incoming != (uint8_t)iteration))
		give_up(STATUS_FAILED, "a stale message arrived");
}

uint64_t ping_pong(struct rank *rank, uint64_t iterations)
{
	struct endpoint *const endpoint = &rank->endpoint;
	uint64_t start = 0;

	/*
	 * One more trip, untimed, lines the ranks up. Each message bears its number in the first
	 * byte; counting down to 1 leaves the pattern there in the end.
	 */
	for (uint64_t left = iterations + 1; left && rank->index == 0; left--) {
		if (left == iterations)
			start = ol_now();
		*endpoint->outgoing = (uint8_t)left;
		post_send(endpoint, 0, TAG_DATA);
		post_receive(endpoint, 0, TAG_DATA);
		endpoint_drain(endpoint);
		check_stamp(endpoint, left);
	}
	for (uint64_t left = iterations + 1; left && rank->index == 1; left--) {
		post_receive(endpoint, 0, TAG_DATA);
		endpoint_drain(endpoint);
		check_stamp(endpoint, left);
		*endpoint->outgoing = (uint8_t)left;
		post_send(endpoint, 0, TAG_DATA);
	}
	endpoint_drain(endpoint);
	return ol_now() - start;
}

double time_latency(struct rank *rank)
{
	const double round_trip = rank_time(rank, ping_pong);

	if (rank->index < 2)
		endpoint_verify(&rank->endpoint);
	return round_trip / 2 / OL_US;
}

/*
 * Single 8-byte operations for callgrind. Each post and each completion has a function of its own,
 * and a pause before the completion lets its first poll succeed. The figure says how often not.
 */
#include <string.h>

#include "support.h"
#include "traffic.h"

#define DEFAULT_COUNT 100
#define WARM_UP_COUNT 200

/* Neither inlined nor merged with a twin, so that the name reaches the profile. */
#ifdef __clang__
#define COUNTED OL_NOINLINE static
#else
#define COUNTED __attribute__((noipa)) static
#endif

enum variant {
	INJECT,
	SEND,
	PUT,
	GET,
};

OL_INLINE void post(struct endpoint *endpoint, enum variant variant)
{
	if (variant == INJECT)
		post_send(endpoint, 0, TAG_DATA);
	else if (variant == SEND)
		post_completed_send(endpoint, endpoint->outgoing, endpoint->size, TAG_DATA);
	else if (variant == PUT)
		post_put(endpoint, 0);
	else
		post_get(endpoint, 0);
}

/* Returns the number of empty polls. */
OL_INLINE uint64_t complete(struct endpoint *endpoint)
{
	uint64_t empty = 0;

	while (endpoint->sends || endpoint->receives)
		empty += !endpoint_poll(endpoint);
	return empty;
}

#define COUNTED_PAIR(name, posting)                                                                \
	COUNTED void counted_post_##name(struct endpoint *endpoint)                                \
	{                                                                                          \
		posting;                                                                           \
	}                                                                                          \
	COUNTED uint64_t counted_complete_##name(struct endpoint *endpoint)                        \
	{                                                                                          \
		return complete(endpoint);                                                         \
	}

COUNTED_PAIR(inject, post(endpoint, INJECT))
COUNTED_PAIR(send, post(endpoint, SEND))
COUNTED_PAIR(put, post(endpoint, PUT))
COUNTED_PAIR(get, post(endpoint, GET))
COUNTED_PAIR(receive, post_receive(endpoint, 0, TAG_DATA))

COUNTED void counted_empty_poll(struct endpoint *endpoint)
{
	endpoint_poll(endpoint);
}

static const struct {
	void (*post)(struct endpoint *endpoint);
	uint64_t (*complete)(struct endpoint *endpoint);
} counted[] = {
	[INJECT] = {counted_post_inject, counted_complete_inject},
	[SEND] = {counted_post_send, counted_complete_send},
	[PUT] = {counted_post_put, counted_complete_put},
	[GET] = {counted_post_get, counted_complete_get},
};

static void warm_up(struct rank *rank, enum variant variant)
{
	for (int i = 0; i < WARM_UP_COUNT; i++) {
		if (rank->index == 0)
			post(&rank->endpoint, variant);
		else if (variant <= SEND)
			post_receive(&rank->endpoint, 0, TAG_DATA);
		endpoint_drain(&rank->endpoint);
	}
	rank_barrier(rank);
	endpoint_wipe(&rank->endpoint);
	rank_barrier(rank);
}

/* Does one operation, and returns this rank's empty polls. */
static uint64_t operate(struct rank *rank, enum variant variant)
{
	struct endpoint *const endpoint = &rank->endpoint;
	const uint64_t pause = rank->trial->duration / 100;
	uint64_t empty = 0;

	/*
	 * The poll before it leaves a post as it would be in a loop, not as after a
	 * long absence.
	 */
	endpoint_poll(endpoint);
	if (rank->index == 1 && variant <= SEND)
		counted_post_receive(endpoint);
	rank_barrier_asleep(rank);
	if (rank->index == 0) {
		endpoint_poll(endpoint);
		counted_empty_poll(endpoint);
		counted[variant].post(endpoint);
	}
	rank_barrier_asleep(rank);
	if (rank->index == 0) {
		sleep_for(3 * pause);
		empty = counted[variant].complete(endpoint);
	} else if (variant <= SEND) {
		sleep_for(pause);
		empty = counted_complete_receive(endpoint);
	}
	rank_barrier(rank);
	return empty;
}

static void run(struct rank *rank)
{
	const enum variant variant = rank->measure->variant;
	const uint64_t count = rank->trial->iterations ? rank->trial->iterations : DEFAULT_COUNT;
	uint64_t empty = 0;

	endpoint_pair(rank,
		      &(struct needs){.caps = variant <= SEND ? FI_TAGGED : FI_RMA, .size = 8});
	warm_up(rank, variant);
	for (uint64_t i = 0; i < count; i++)
		empty += operate(rank, variant);
	if (rank->index == (variant != GET))
		endpoint_verify(&rank->endpoint);
	rank->figures[0] = (double)empty / (double)count;
	rank_share(rank, &empty, sizeof(empty));
	memcpy(&empty, rank->shared[1].text, sizeof(empty));
	rank->figures[1] = (double)empty / (double)count;
}

#define ORIGIN_FIGURE                                                                              \
	{                                                                                          \
		"empty-polls", "each", LOWER                                                       \
	}
#define MESSAGE_FIGURES .figures = {ORIGIN_FIGURE, {"receiver-empty-polls", "each", LOWER}}

const struct measure counted_measures[] = {
	{"count-inject", "an injected message and its receive, for callgrind", run, INJECT,
	 .ranks = 2, MESSAGE_FIGURES},
	{"count-send", "a completed send and its receive, for callgrind", run, SEND, .ranks = 2,
	 MESSAGE_FIGURES},
	{"count-put", "a put, for callgrind", run, PUT, .ranks = 2, .figures = {ORIGIN_FIGURE}},
	{"count-get", "a get, for callgrind", run, GET, .ranks = 2, .figures = {ORIGIN_FIGURE}},
	{0},
};

/* What liblwrdma adds: each operation through it and through libfabric, turn about. */
#include <lwrdma.h>
#include <string.h>

#include "support.h"
#include "traffic.h"

#define SLICES 7
#define LOOPBACK "127.0.0.1"

enum variant {
	LATENCY,
	PUT,
	GET,
	FETCH_ADD,
};

static lwrdma *connection;
static lwrdma_region region;

static inline int64_t must(int64_t result)
{
	if (ol_unlikely(result < 0))
		give_up(STATUS_FAILED, "liblwrdma: %s", lwrdma_strerror(result));
	return result;
}

/* Returns the listener, on rank 1. Both ways use the endpoint's buffers. */
static lwrdma *connect_lightly(struct rank *rank)
{
	struct endpoint *const endpoint = &rank->endpoint;
	lwrdma *listener = NULL;
	int port = 0;

	if (rank->index == 1) {
		must(lwrdma_listen(LOOPBACK, 0, &listener));
		must(lwrdma_expose(listener, "buffer",
				   rank->measure->variant == GET ? endpoint->outgoing
								 : endpoint->incoming,
				   endpoint->size, 0));
		port = (int)must(lwrdma_port(listener));
	}
	rank_share(rank, &port, sizeof(port));
	memcpy(&port, rank->shared[1].text, sizeof(port));
	if (rank->index == 1) {
		must(lwrdma_accept(listener, &connection, LWRDMA_FOREVER));
	} else {
		must(lwrdma_connect(LOOPBACK, port, &connection, LWRDMA_FOREVER));
		must(lwrdma_lookup(connection, "buffer", &region));
	}
	return listener;
}

static uint64_t light_ping_pong(struct rank *rank, uint64_t iterations)
{
	struct endpoint *const endpoint = &rank->endpoint;
	uint64_t start = 0;

	/* Numbered and timed as in ping_pong(). */
	for (uint64_t left = iterations + 1; left; left--) {
		if (left == iterations)
			start = ol_now();
		*endpoint->outgoing = (uint8_t)left;
		if (rank->index == 0)
			must(lwrdma_send(connection, endpoint->outgoing, endpoint->size));
		must(lwrdma_recv(connection, endpoint->incoming, endpoint->size, LWRDMA_FOREVER));
		if (rank->index == 1)
			must(lwrdma_send(connection, endpoint->outgoing, endpoint->size));
	}
	return ol_now() - start;
}

static uint64_t light_operations(struct rank *rank, uint64_t iterations)
{
	struct endpoint *const endpoint = &rank->endpoint;
	const enum variant variant = rank->measure->variant;
	const uint64_t start = ol_now();
	uint64_t old;

	while (rank->index == 0 && iterations--) {
		if (variant == PUT)
			must(lwrdma_put(connection, &region, 0, endpoint->outgoing,
					endpoint->size));
		else if (variant == GET)
			must(lwrdma_get(connection, &region, 0, endpoint->incoming,
					endpoint->size));
		else
			must(lwrdma_fetch_add(connection, &region, 0, 1, &old));
	}
	return ol_now() - start;
}

static uint64_t direct_operations(struct rank *rank, uint64_t iterations)
{
	struct endpoint *const endpoint = &rank->endpoint;
	const enum variant variant = rank->measure->variant;
	const uint64_t start = ol_now();

	while (rank->index == 0 && iterations--) {
		if (variant == PUT)
			post_put(endpoint, 0);
		else if (variant == GET)
			post_get(endpoint, 0);
		else
			post_fetch_add(endpoint);
		endpoint_drain(endpoint);
	}
	return ol_now() - start;
}

/* Microseconds an operation, or for half a round trip. */
static double time_slice(struct rank *rank, timed_loop *loop, uint64_t iterations)
{
	const enum variant variant = rank->measure->variant;

	endpoint_wipe(&rank->endpoint);
	rank_barrier(rank);
	const double each = (double)loop(rank, iterations) / (double)iterations / OL_US;

	rank_barrier(rank);
	if (variant == FETCH_ADD && rank->index == 1 &&
	    memcmp(rank->endpoint.incoming, &iterations, sizeof(iterations)) != 0)
		give_up(STATUS_FAILED, "an atomic operation gave the wrong sum");
	if (variant == LATENCY || (variant != FETCH_ADD && rank->index == (variant == PUT)))
		endpoint_verify(&rank->endpoint);
	return variant == LATENCY ? each / 2 : each;
}

static void run(struct rank *rank)
{
	static const uint64_t caps[] = {
		[LATENCY] = FI_TAGGED, [PUT] = FI_RMA, [GET] = FI_RMA, [FETCH_ADD] = FI_ATOMIC};
	const enum variant variant = rank->measure->variant;
	timed_loop *const light = variant == LATENCY ? light_ping_pong : light_operations;
	timed_loop *const direct = variant == LATENCY ? ping_pong : direct_operations;
	const size_t size = variant == FETCH_ADD ? sizeof(uint64_t) : rank->trial->value;
	double samples[3][SLICES];

	if (strcmp(rank->contestant->provider, "onload") != 0 || rank->options->connect ||
	    rank->options->listen)
		give_up(STATUS_UNSUPPORTED, "this measure is of onload alone, on one host");
	endpoint_pair(rank, &(struct needs){.caps = caps[variant], .size = size});
	if (variant == FETCH_ADD)
		memcpy(rank->endpoint.outgoing, &(uint64_t){1}, sizeof(uint64_t));
	rank->asleep = true;
	lwrdma *const listener = connect_lightly(rank);

	rank_warm_up(rank, light);
	const uint64_t iterations = rank_warm_up(rank, direct) / SLICES + 1;

	rank_barrier(rank);
	for (size_t i = 0; i < SLICES; i++) {
		samples[1][i] = time_slice(rank, light, iterations);
		samples[2][i] = time_slice(rank, direct, iterations);
		samples[0][i] = 100 * samples[1][i] / samples[2][i];
	}
	for (size_t figure = 0; figure < ol_count_of(samples); figure++)
		rank->figures[figure] = median(samples[figure], SLICES);
	lwrdma_close(connection);
	lwrdma_close(listener);
}

#define FIGURES                                                                                    \
	.ranks = 2, .figures = {{"against-direct", "%", LOWER},                                    \
				{"light", "us", LOWER},                                            \
				{"direct", "us", LOWER}}
#define SIZED .parameter = PARAMETER_BYTES, .defaults = "8,1M"

const struct measure light_measures[] = {
	{"light-latency", "liblwrdma's send and receive, against libfabric's", run, LATENCY, SIZED,
	 FIGURES},
	{"light-put", "liblwrdma's put, likewise", run, PUT, .placement = PLACE_WITH_ONLOAD, SIZED,
	 FIGURES},
	{"light-get", "liblwrdma's get, likewise", run, GET, .placement = PLACE_WITH_ONLOAD, SIZED,
	 FIGURES},
	{"light-fetch-add", "liblwrdma's fetch-and-add, likewise", run, FETCH_ADD,
	 .placement = PLACE_WITH_ONLOAD, FIGURES},
	{0},
};

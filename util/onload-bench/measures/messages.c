/* Tagged messages between two polling ranks. */
#include "support.h"
#include "traffic.h"

/* Windows of large messages are shortened to this many bytes, so that an iteration stays short. */
#define WINDOW_BYTES_MAX (64 * OL_MIB)

enum variant {
	RATE,
	BANDWIDTH,
};

static void run_latency(struct rank *rank)
{
	endpoint_pair(rank, &(struct needs){.size = rank->trial->value});
	rank->figures[0] = time_latency(rank);
}

static size_t window_of(const struct trial *trial)
{
	return ol_min(trial->window, ol_max(WINDOW_BYTES_MAX / trial->value, 2));
}

static uint64_t stream(struct rank *rank, uint64_t iterations)
{
	struct endpoint *const endpoint = &rank->endpoint;
	const size_t window = window_of(rank->trial);

	if (rank->index == 0)
		await_signal(endpoint);
	else
		send_signal(endpoint);
	const uint64_t start = ol_now();

	while (iterations--) {
		if (rank->index == 0) {
			for (size_t i = 0; i < window; i++)
				post_send(endpoint, i, TAG_DATA);
			await_signal(endpoint);
		} else {
			for (size_t i = 0; i < window; i++)
				post_receive(endpoint, i, TAG_DATA);
			endpoint_drain(endpoint);
			send_signal(endpoint);
		}
	}
	endpoint_drain(endpoint);
	return ol_now() - start;
}

static void run_stream(struct rank *rank)
{
	const size_t size = rank->trial->value;
	const size_t window = window_of(rank->trial);

	endpoint_pair(rank, &(struct needs){.size = size, .depth = window});
	const double per_message = rank_time(rank, stream) / (double)window;

	if (rank->index == 1)
		endpoint_verify(&rank->endpoint);
	rank->figures[0] = (rank->measure->variant == RATE ? 1e3 : (double)size) / per_message;
}

const struct measure message_measures[] = {
	{"latency", "half a round trip", run_latency, .ranks = 2, .parameter = PARAMETER_BYTES,
	 .defaults = "8", .figures = {{"time", "us", LOWER}}},
	{"rate", "messages a second, one way", run_stream, RATE, .ranks = 2,
	 .parameter = PARAMETER_BYTES, .defaults = "8", .figures = {{"rate", "M/s", HIGHER}}},
	{"bandwidth", "bytes a second, one way", run_stream, BANDWIDTH, .ranks = 2,
	 .parameter = PARAMETER_BYTES, .defaults = "1M", .figures = {{"rate", "GB/s", HIGHER}}},
	{0},
};

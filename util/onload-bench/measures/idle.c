/* What an open, connected endpoint costs when there is no traffic. */
#include <sys/resource.h>

#include "support.h"
#include "traffic.h"

#define SLICES 15

enum variant {
	AWAY,
	BLOCKED,
};

/* Connects, leaves a small receive posted as an application would, and lets things settle. */
static struct endpoint *connect_and_rest(struct rank *rank, bool blocking)
{
	struct endpoint *const endpoint =
		endpoint_pair(rank, &(struct needs){.size = 8, .blocking = blocking});

	ping_pong(rank, 10);
	if (rank->index == 0)
		post_receive(endpoint, 0, TAG_DATA);
	rank_barrier(rank);
	sleep_for(rank->trial->duration / 2);
	return endpoint;
}

/* Rank 1 sleeps until rank 0 gets here, then shows that the endpoints still work. */
static void finish(struct rank *rank)
{
	rank_barrier_asleep(rank);
	endpoint_wipe(&rank->endpoint);
	rank_barrier(rank);
	if (rank->index == 1)
		post_send(&rank->endpoint, 0, TAG_DATA);
	endpoint_drain(&rank->endpoint);
	if (rank->index == 0)
		endpoint_verify(&rank->endpoint);
}

static uint64_t process_time(void)
{
	struct timespec time;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return (uint64_t)time.tv_sec * OL_SECOND + (uint64_t)time.tv_nsec;
}

/* Each time that a thread other than this one went to sleep, it had woken up. */
static long wake_ups_of_others(void)
{
	struct rusage process;
	struct rusage thread;

	getrusage(RUSAGE_SELF, &process);
	getrusage(RUSAGE_THREAD, &thread);
	return process.ru_nvcsw - thread.ru_nvcsw;
}

static void block_until(struct endpoint *endpoint, uint64_t end)
{
	struct fi_cq_tagged_entry entry;

	for (uint64_t now; (now = ol_now()) < end;) {
		const ssize_t result =
			fi_cq_sread(endpoint->cq, &entry, 1, NULL, (int)((end - now) / OL_MS + 1));

		if (result != -FI_EAGAIN && result != -FI_ETIMEDOUT && result != -FI_EINTR)
			check(result, "fi_cq_sread");
		if (result > 0)
			give_up(STATUS_FAILED, "a receive completed with nothing sent");
	}
}

static void run_idle(struct rank *rank)
{
	const bool blocking = rank->measure->variant == BLOCKED;
	struct endpoint *const endpoint = connect_and_rest(rank, blocking);
	const uint64_t duration = 3 * rank->trial->duration;

	if (rank->index == 0) {
		const long wake_ups = wake_ups_of_others();
		const uint64_t start = ol_now();
		const uint64_t used = process_time();

		if (blocking)
			block_until(endpoint, start + duration);
		else
			sleep_for(duration);
		const double elapsed = (double)(ol_now() - start);

		rank->figures[0] = 100 * (double)(process_time() - used) / elapsed;
		rank->figures[1] = (double)(wake_ups_of_others() - wake_ups) * OL_SECOND / elapsed;
	}
	finish(rank);
}

/* The median slice, so that the machine's own hiccups do not count. */
static double time_work(uint64_t steps)
{
	double slices[SLICES];

	for (size_t i = 0; i < SLICES; i++) {
		const uint64_t start = ol_now();

		compute(steps);
		slices[i] = (double)(ol_now() - start);
	}
	return median(slices, SLICES);
}

static void run_slowdown(struct rank *rank)
{
	const uint64_t steps = rank->index == 0 ? steps_lasting(rank->trial->duration / SLICES) : 0;
	const double before = time_work(steps);

	rank_barrier(rank);
	connect_and_rest(rank, false);
	const long wake_ups = wake_ups_of_others();
	const uint64_t start = ol_now();
	const double open = time_work(steps);

	rank->figures[1] =
		(double)(wake_ups_of_others() - wake_ups) * OL_SECOND / (double)(ol_now() - start);
	finish(rank);
	rank_barrier(rank);
	endpoint_close(&rank->endpoint);
	rank_barrier(rank);
	rank->figures[0] = 200 * open / (before + time_work(steps));
}

const struct measure idle_measures[] = {
	{"idle-away", "CPU use of all threads, with the caller asleep", run_idle, AWAY, .ranks = 2,
	 .figures = {{"cpu", "%", LOWER}, {"wake-ups", "/s", LOWER}}},
	{"idle-blocked", "CPU use of all threads, with the caller in fi_cq_sread", run_idle,
	 BLOCKED, .ranks = 2, .figures = {{"cpu", "%", LOWER}, {"wake-ups", "/s", LOWER}}},
	{"slowdown", "the time of fixed work, against that with no endpoint", run_slowdown,
	 .ranks = 2, .figures = {{"time", "%", LOWER}, {"wake-ups", "/s", LOWER}}},
	{0},
};

/*
 * Ranks pass numbered messages round a ring, short and long, and check each. Rank 0 says each
 * second how many rounds went by, and how long the slowest took. Pull a cable while it runs.
 */
#include <stdint.h>

#include "example.h"

#define LONG_EVERY 64 /* rounds */

struct beats {
	long rounds;
	double longest;
};

/* False if what came is not what the left neighbour must have sent in this round. */
static bool pass_on(const struct job *job, long round, int64_t *out, int64_t *in, int count)
{
	const int left = (job->rank + job->ranks - 1) % job->ranks;
	bool right = true;

	for (int i = 0; i < count; i++)
		out[i] = round * job->ranks + job->rank + i;
	MPI_Sendrecv(out, count, MPI_INT64_T, (job->rank + 1) % job->ranks, 0, in, count,
		     MPI_INT64_T, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < count; i++)
		right &= in[i] == round * job->ranks + left + i;
	return right;
}

static void note(struct beats *beats, double time)
{
	beats->rounds++;
	if (time > beats->longest)
		beats->longest = time;
}

int main(int argc, char **argv)
{
	const struct job job = start_job(argc, argv, "heartbeat [SECONDS [KIB OF A LONG MESSAGE]]");
	const int seconds = number_argument(&job, 1, 20, 1000000);
	const int count = number_argument(&job, 2, 64, 1 << 20) * (1024 / (int)sizeof(int64_t));
	int64_t *out = zeroed((size_t)count, sizeof(*out));
	int64_t *in = zeroed((size_t)count, sizeof(*in));
	struct beats all = {0};
	struct beats lately = {0};
	int next_report = 1;
	bool right = true;

	MPI_Barrier(MPI_COMM_WORLD);
	const double start = MPI_Wtime();

	for (int going = 1; going;) {
		const double began = MPI_Wtime();

		right &= pass_on(&job, all.rounds, out, in, all.rounds % LONG_EVERY ? 1 : count);
		going = began < start + seconds;
		MPI_Bcast(&going, 1, MPI_INT, 0, MPI_COMM_WORLD);
		const double now = MPI_Wtime();

		note(&all, now - began);
		note(&lately, now - began);
		if (job.rank == 0 && now > start + next_report) {
			printf("%6.1f s: %8ld rounds, the slowest in %.3f s\n", now - start,
			       lately.rounds, lately.longest);
			fflush(stdout);
			lately = (struct beats){0};
			next_report = (int)(now - start) + 1;
		}
	}
	free(out);
	free(in);
	if (job.rank == 0)
		printf("longest pause: %.3f s\n", all.longest);
	return end_job(&job, "heartbeat", MPI_Wtime() - start, right);
}

/* Collective calls. An MPI changes algorithm with the size, so each runs at several. */
#include "test.h"

#define STEP 23

static void test_broadcast(void)
{
	uint8_t *bytes = allocate(largest, 1);

	for (int size = 1, root = 0; size <= largest; size *= STEP, root = (root + 1) % ranks) {
		fill(bytes, size, rank + size);
		MPI_Bcast(bytes, size, MPI_BYTE, root, WORLD);
		expect_filled(bytes, size, root + size);
	}
	free(bytes);
}

/* What the first `count` ranks add up to at position `i`, when rank r gives (r + 1) * (i + 1). */
static int64_t sum_of(int count, int i)
{
	return (int64_t)count * (count + 1) / 2 * (i + 1);
}

static void test_reductions(void)
{
	int most = largest / (int)sizeof(int64_t);
	int64_t *mine = allocate(most, sizeof(int64_t));
	int64_t *sums = allocate(most, sizeof(int64_t));

	for (int i = 0; i < most; i++)
		mine[i] = (int64_t)(rank + 1) * (i + 1);
	for (int count = 1; count <= most; count *= STEP) {
		int share = count / ranks;

		MPI_Allreduce(mine, sums, count, MPI_INT64_T, MPI_SUM, WORLD);
		for (int i = 0; i < count; i++)
			expect(sums[i] == sum_of(ranks, i));
		MPI_Scan(mine, sums, count, MPI_INT64_T, MPI_SUM, WORLD);
		for (int i = 0; i < count; i++)
			expect(sums[i] == sum_of(rank + 1, i));
		MPI_Reduce(mine, sums, count, MPI_INT64_T, MPI_MAX, 0, WORLD);
		for (int i = 0; !rank && i < count; i++)
			expect(sums[i] == (int64_t)ranks * (i + 1));
		MPI_Reduce_scatter_block(mine, sums, share, MPI_INT64_T, MPI_SUM, WORLD);
		for (int i = 0; i < share; i++)
			expect(sums[i] == sum_of(ranks, rank * share + i));
	}
	free(mine);
	free(sums);
}

static void test_gather_scatter(void)
{
	uint8_t *mine = allocate(largest, 1);
	uint8_t *all = allocate(largest, 1);

	for (int size = 1; size <= largest / ranks; size *= STEP) {
		fill(mine, size, rank + 100);
		MPI_Allgather(mine, size, MPI_BYTE, all, size, MPI_BYTE, WORLD);
		for (int from = 0; from < ranks; from++)
			expect_filled(all + from * size, size, from + 100);
		fill(mine, size, rank);
		MPI_Gather(mine, size, MPI_BYTE, all, size, MPI_BYTE, ranks - 1, WORLD);
		fill(mine, size, -1);
		MPI_Scatter(all, size, MPI_BYTE, mine, size, MPI_BYTE, ranks - 1, WORLD);
		expect_filled(mine, size, rank);
	}
	free(mine);
	free(all);
}

static void test_all_to_all(void)
{
	uint8_t *out = allocate(largest, 1);
	uint8_t *in = allocate(largest, 1);

	for (int size = 1; size <= largest / ranks; size *= STEP) {
		for (int to = 0; to < ranks; to++)
			fill(out + to * size, size, rank * ranks + to + size);
		MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
		for (int from = 0; from < ranks; from++)
			expect_filled(in + from * size, size, from * ranks + rank + size);
	}
	free(out);
	free(in);
}

static void test_nonblocking(void)
{
	uint8_t *bytes = allocate(largest, 1);
	MPI_Request requests[2];
	int64_t mine = rank + 1;
	int64_t sum;

	fill(bytes, largest, rank);
	MPI_Ibcast(bytes, largest, MPI_BYTE, 0, WORLD, &requests[0]);
	MPI_Iallreduce(&mine, &sum, 1, MPI_INT64_T, MPI_SUM, WORLD, &requests[1]);
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	expect_filled(bytes, largest, 0);
	expect(sum == sum_of(ranks, 0));
	free(bytes);
}

static void test_split(void)
{
	MPI_Comm half;
	int highest;

	MPI_Comm_split(WORLD, rank % 2, -rank, &half);
	highest = rank;
	MPI_Bcast(&highest, 1, MPI_INT, 0, half);
	expect(highest == ranks - 1 - (ranks - 1 - rank) % 2);
	MPI_Comm_free(&half);
}

const struct test collective_tests[] = {
	{"collective-broadcast", test_broadcast},
	{"collective-reductions", test_reductions},
	{"collective-gather-scatter", test_gather_scatter},
	{"collective-all-to-all", test_all_to_all},
	{"collective-nonblocking", test_nonblocking},
	{"collective-split", test_split},
	{0},
};

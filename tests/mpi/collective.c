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

static void expect_numbered(const int *values, int stride, int count, int first)
{
	for (int i = 0; i < count * stride; i++)
		expect(values[i] == (i % stride ? -1 : first + i / stride));
}

/* Odd ranks leave a gap after each int, and free their datatype before it has been used. */
static void test_datatypes_that_differ(void)
{
	enum {
		COUNT = 3000
	};
	const int stride = rank % 2 ? 2 : 1;
	int *values = allocate((size_t)ranks * COUNT * 2, sizeof(int));
	MPI_Request request;
	MPI_Datatype type;

	MPI_Type_create_resized(MPI_INT, 0, stride * (int)sizeof(int), &type);
	MPI_Type_commit(&type);
	MPI_Datatype used = stride == 1 ? MPI_INT : type;

	for (int root = 0; root < ranks; root++) {
		for (int i = 0; i < COUNT * stride; i++)
			values[i] = rank == root && i % stride == 0 ? root + i / stride : -1;
		MPI_Bcast(values, COUNT, used, root, WORLD);
		expect_numbered(values, stride, COUNT, root);
	}
	for (int i = 0; i < ranks * COUNT * stride; i++)
		values[i] = i % stride || i / stride / COUNT != rank ? -1 : i / stride;
	MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, values, COUNT, used, WORLD, &request);
	MPI_Type_free(&type);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_numbered(values, stride, ranks * COUNT, 0);
	free(values);
}

static void test_in_place(void)
{
	const int root = ranks - 1;
	int *values = allocate((size_t)ranks, sizeof(int));
	int own = -1;

	for (int to = 0; to < ranks; to++)
		values[to] = to * ranks + rank;
	MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, values, 1, MPI_INT, WORLD);
	expect_numbered(values, 1, ranks, rank * ranks);
	MPI_Scatter(values, 1, MPI_INT, rank == root ? MPI_IN_PLACE : &own, 1, MPI_INT, root,
		    WORLD);
	expect(own == (rank == root ? -1 : root * ranks + rank));
	own = values[rank] = rank;
	MPI_Gather(rank == root ? MPI_IN_PLACE : &own, 1, MPI_INT, values, 1, MPI_INT, root, WORLD);
	for (int i = 0; i < ranks; i++) {
		expect(rank != root || values[i] == i);
		values[i] = (rank + 1) * (i + 1);
	}
	MPI_Reduce_scatter_block(MPI_IN_PLACE, values, 1, MPI_INT, MPI_SUM, WORLD);
	expect(*values == sum_of(ranks, rank));
	MPI_Reduce(rank == root ? MPI_IN_PLACE : &own, rank == root ? &own : NULL, 1, MPI_INT,
		   MPI_MIN, root, WORLD);
	expect(rank != root || own == 0);
	free(values);
}

/* Returns how many of the three requests one call completed. */
static int complete_some(int way, MPI_Request *requests)
{
	int indices[3];
	int count = 0;
	int flag = 0;

	if (way == 0)
		MPI_Waitsome(3, requests, &count, indices, MPI_STATUSES_IGNORE);
	else if (way == 1)
		MPI_Testsome(3, requests, &count, indices, MPI_STATUSES_IGNORE);
	else if (way == 2)
		count = !MPI_Waitany(3, requests, indices, MPI_STATUS_IGNORE);
	else if (way == 3)
		MPI_Testany(3, requests, indices, &count, MPI_STATUS_IGNORE);
	else if (way == 4)
		MPI_Testall(3, requests, &flag, MPI_STATUSES_IGNORE);
	else if (!MPI_Request_get_status(requests[1], &flag, MPI_STATUS_IGNORE) && flag)
		MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
	return count + 3 * flag;
}

static void test_mixed_requests(void)
{
	for (int way = 0; way < 6; way++) {
		MPI_Request requests[3];
		int64_t sum = rank + 1;
		int neighbour = -1;

		MPI_Irecv(&neighbour, 1, MPI_INT, left, way, WORLD, &requests[0]);
		MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT64_T, MPI_SUM, WORLD, &requests[1]);
		MPI_Issend(&rank, 1, MPI_INT, right, way, WORLD, &requests[2]);
		for (int done = 0; done < 3;)
			done += complete_some(way, requests);
		expect(neighbour == left && sum == sum_of(ranks, 0) &&
		       requests[1] == MPI_REQUEST_NULL);
	}
}

/* Rank 1 comes to the barrier only once rank 0's MPI, which is in it, has sent a long message. */
static void test_messages_move_meanwhile(void)
{
	uint8_t *bytes = allocate(largest, 1);
	MPI_Request request = MPI_REQUEST_NULL;
	MPI_Datatype every_other;

	MPI_Type_vector(largest / 2, 1, 2, MPI_BYTE, &every_other);
	MPI_Type_commit(&every_other);
	if (rank == 0 && ranks > 1)
		MPI_Isend(bytes, 1, every_other, 1, 0, WORLD, &request);
	if (rank == 1)
		MPI_Recv(bytes, 1, every_other, 0, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Barrier(WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Type_free(&every_other);
	free(bytes);
}

/* Odd ranks begin with the second duplicate. */
static void test_communicators(void)
{
	const char *given = getenv("MPI_TEST_COMMUNICATORS");

	for (long round = given ? strtol(given, NULL, 10) : 2; round > 0; round--) {
		MPI_Request requests[2];
		MPI_Comm twins[2];
		MPI_Comm reversed;
		int values[2] = {rank, -rank};

		MPI_Comm_split(WORLD, 0, -rank, &reversed);
		MPI_Comm_dup(reversed, &twins[0]);
		MPI_Comm_dup(reversed, &twins[1]);
		MPI_Comm_free(&reversed);
		for (int i = 0, which = rank % 2; i < 2; i++, which ^= 1)
			MPI_Ibcast(&values[which], 1, MPI_INT, 0, twins[which], &requests[which]);
		MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
		expect(values[0] == ranks - 1 && values[1] == 1 - ranks);
		MPI_Comm_free(&twins[0]);
		MPI_Comm_free(&twins[1]);
	}
}

static void keep_first(void *first, void *result, int *count, MPI_Datatype *type)
{
	(void)count, (void)type;
	*(int *)result = *(int *)first;
}

static void test_user_operation(void)
{
	int first = rank + 5;
	MPI_Op op;

	MPI_Op_create(keep_first, 0, &op);
	MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, op, WORLD);
	expect(first == 5);
	MPI_Op_free(&op);
}

const struct test collective_tests[] = {
	{"collective-broadcast", test_broadcast},
	{"collective-reductions", test_reductions},
	{"collective-gather-scatter", test_gather_scatter},
	{"collective-all-to-all", test_all_to_all},
	{"collective-nonblocking", test_nonblocking},
	{"collective-split", test_split},
	{"collective-datatypes", test_datatypes_that_differ},
	{"collective-in-place", test_in_place},
	{"collective-mixed-requests", test_mixed_requests},
	{"collective-progress", test_messages_move_meanwhile},
	{"collective-communicators", test_communicators},
	{"collective-user-operation", test_user_operation},
	{0},
};

/* Point-to-point calls. */
#define _DEFAULT_SOURCE
#include <sys/mman.h>

#include "test.h"

#define GUARD 0xa5

static void expect_status(const MPI_Status *status, int source, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	expect(status->MPI_SOURCE == source);
	expect(status->MPI_TAG == tag);
	expect(count == size);
}

enum arrival {
	RECEIVE_FIRST,
	SEND_FIRST,
	PROBED,
	CLAIMED,
};

static void pass_message(enum arrival arrival, int to, int from, int size)
{
	uint8_t *out = allocate(size, 1);
	uint8_t *in = allocate(size + 1, 1);
	MPI_Request sending;
	MPI_Request receiving;
	MPI_Message message;
	MPI_Status status;

	fill(out, size, rank + size);
	in[size] = GUARD;
	if (arrival == RECEIVE_FIRST) {
		MPI_Irecv(in, size + 1, MPI_BYTE, from, 7, WORLD, &receiving);
		MPI_Barrier(WORLD);
	}
	MPI_Isend(out, size, MPI_BYTE, to, 7, WORLD, &sending);
	switch (arrival) {
	case RECEIVE_FIRST:
		MPI_Wait(&receiving, &status);
		break;
	case SEND_FIRST:
		MPI_Barrier(WORLD);
		MPI_Recv(in, size + 1, MPI_BYTE, from, 7, WORLD, &status);
		break;
	case PROBED:
		MPI_Probe(from, MPI_ANY_TAG, WORLD, &status);
		expect_status(&status, from, 7, size);
		MPI_Recv(in, size, MPI_BYTE, from, 7, WORLD, &status);
		break;
	case CLAIMED:
		MPI_Mprobe(from, 7, WORLD, &message, &status);
		expect_status(&status, from, 7, size);
		MPI_Mrecv(in, size, MPI_BYTE, &message, &status);
		break;
	}
	MPI_Wait(&sending, MPI_STATUS_IGNORE);
	expect_status(&status, from, 7, size);
	expect_filled(in, size, from + size);
	expect(in[size] == GUARD);
	free(out);
	free(in);
}

static void pass_all_sizes(enum arrival arrival)
{
	for (int size = 0; size >= 0; size = next_size(size))
		pass_message(arrival, right, left, size);
}

static void test_expected(void)
{
	pass_all_sizes(RECEIVE_FIRST);
}

static void test_unexpected(void)
{
	pass_all_sizes(SEND_FIRST);
}

static void test_probe(void)
{
	for (int size = 1; size <= largest; size *= 8) {
		pass_message(PROBED, right, left, size);
		pass_message(CLAIMED, left, right, size);
	}
}

/* A distance of 0 is a send to oneself. */
static void test_all_pairs(void)
{
	for (int distance = 0; distance < ranks; distance++)
		for (int size = 5; size <= largest; size = 15 * size + 1)
			pass_message(size % 2 ? SEND_FIRST : RECEIVE_FIRST,
				     (rank + distance) % ranks, (rank + ranks - distance) % ranks,
				     size);
}

/* Long and short messages take different protocols, and must still match in order. */
static void test_order(void)
{
	enum {
		COUNT = 12
	};
	const int sizes[] = {largest / 2, 1, largest / 64, 0, 3000, 40};
	uint8_t *in = allocate(largest, 1);
	MPI_Request requests[COUNT];
	uint8_t *out[COUNT];
	MPI_Status status;

	for (int i = 0; i < COUNT; i++) {
		out[i] = allocate(sizes[i % 6], 1);
		fill(out[i], sizes[i % 6], rank + i);
		MPI_Isend(out[i], sizes[i % 6], MPI_BYTE, right, i % 2, WORLD, &requests[i]);
	}
	for (int i = 0; i < COUNT; i++) {
		MPI_Recv(in, largest, MPI_BYTE, left, MPI_ANY_TAG, WORLD, &status);
		expect_status(&status, left, i % 2, sizes[i % 6]);
		expect_filled(in, sizes[i % 6], left + i);
	}
	MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < COUNT; i++)
		free(out[i]);
	free(in);
}

/* More messages than a window of credits holds, received in the reverse of their order. */
static void test_flood(void)
{
	int count = largest / 512 < 5000 ? largest / 512 : 5000;
	MPI_Request *requests = allocate(count, sizeof(MPI_Request));
	int *values = allocate(count, sizeof(int));

	for (int i = 0; i < count; i++) {
		values[i] = i * ranks + rank;
		MPI_Isend(&values[i], 1, MPI_INT, right, i, WORLD, &requests[i]);
	}
	for (int i = count - 1; i >= 0; i--) {
		int value;

		MPI_Recv(&value, 1, MPI_INT, left, i, WORLD, MPI_STATUS_IGNORE);
		expect(value == i * ranks + left);
	}
	MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
	free(values);
	free(requests);
}

static void test_any_source(void)
{
	enum {
		ROUNDS = 20
	};
	int *seen = allocate(ranks, sizeof(int));

	for (int round = 0; rank && round < ROUNDS; round++)
		MPI_Send(&round, 1, MPI_INT, 0, rank, WORLD);
	for (int i = 0; !rank && i < ROUNDS * (ranks - 1); i++) {
		MPI_Status status;
		int round;

		MPI_Recv(&round, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		expect(status.MPI_SOURCE == status.MPI_TAG);
		expect(round == seen[status.MPI_SOURCE]++);
	}
	free(seen);
}

static void test_synchronous(void)
{
	MPI_Request request;
	int value;
	int done;

	MPI_Issend(&rank, 1, MPI_INT, right, 0, WORLD, &request);
	MPI_Barrier(WORLD);
	MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	expect(!done);
	MPI_Barrier(WORLD);
	MPI_Recv(&value, 1, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect(value == left);
}

static void test_cancel(void)
{
	MPI_Request request;
	MPI_Status status;
	int untouched = -1;
	int cancelled;
	int value;

	MPI_Irecv(&untouched, 1, MPI_INT, MPI_ANY_SOURCE, 3, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	expect(cancelled);
	MPI_Barrier(WORLD);
	MPI_Sendrecv(&rank, 1, MPI_INT, right, 3, &value, 1, MPI_INT, left, 3, WORLD, &status);
	expect(value == left && untouched == -1);
}

static void test_truncation(void)
{
	uint8_t *out = allocate(largest, 1);
	uint8_t *in = allocate(largest, 1);
	MPI_Comm lenient;

	MPI_Comm_dup(WORLD, &lenient);
	MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
	for (int size = 16; size <= largest; size *= 16) {
		MPI_Request request;
		int class;

		fill(out, size, rank);
		in[size / 2] = GUARD;
		MPI_Isend(out, size, MPI_BYTE, right, 0, lenient, &request);
		MPI_Error_class(
			MPI_Recv(in, size / 2, MPI_BYTE, left, 0, lenient, MPI_STATUS_IGNORE),
			&class);
		expect(class == MPI_ERR_TRUNCATE);
		expect(in[size / 2] == GUARD);
		expect(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
	}
	MPI_Comm_free(&lenient);
	free(out);
	free(in);
}

/* Every other block of `out` arrives as every third of `in`. */
static void pass_strided(int blocks, int block)
{
	uint8_t *out = allocate(2 * blocks, block);
	uint8_t *in = allocate(3 * blocks, block);
	MPI_Datatype sent;
	MPI_Datatype received;

	MPI_Type_vector(blocks, block, 2 * block, MPI_BYTE, &sent);
	MPI_Type_vector(blocks, block, 3 * block, MPI_BYTE, &received);
	MPI_Type_commit(&sent);
	MPI_Type_commit(&received);
	for (int i = 0; i < blocks; i++)
		fill(out + 2 * i * block, block, rank + i);
	MPI_Sendrecv(out, 1, sent, right, 0, in, 1, received, left, 0, WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < blocks; i++) {
		expect_filled(in + 3 * i * block, block, left + i);
		expect(!in[(3 * i + 1) * block]);
	}
	MPI_Type_free(&sent);
	MPI_Type_free(&received);
	free(out);
	free(in);
}

/* Contiguous numbers of the widest type arrive as every other of `in`. */
static void spread(int count, bool probed)
{
	long double _Complex *out = allocate(count, sizeof(*out));
	long double _Complex *in = allocate(2 * count + 2, sizeof(*in));
	MPI_Datatype received;
	MPI_Request request;
	MPI_Message message;
	MPI_Status status;
	int elements;

	MPI_Type_vector(count + 1, 1, 2, MPI_C_LONG_DOUBLE_COMPLEX, &received);
	MPI_Type_commit(&received);
	for (int i = 0; i < count; i++)
		out[i] = rank + i / 3.0;
	MPI_Isend(out, count, MPI_C_LONG_DOUBLE_COMPLEX, right, 0, WORLD, &request);
	if (probed) {
		MPI_Mprobe(left, 0, WORLD, &message, MPI_STATUS_IGNORE);
		MPI_Mrecv(in, 1, received, &message, &status);
	} else {
		MPI_Recv(in, 1, received, left, 0, WORLD, &status);
	}
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Get_elements(&status, received, &elements);
	expect(elements == count);
	for (int i = 0; i <= count; i++)
		expect(in[2 * i] == (i < count ? left + i / 3.0 : 0) && in[2 * i + 1] == 0);
	MPI_Type_free(&received);
	free(out);
	free(in);
}

static void test_strided(void)
{
	for (int count = 3; count <= largest / 32; count *= 7)
		spread(count, count % 4 == 1);
	pass_strided(3, 5);
	pass_strided(3, largest / 8);
	pass_strided(largest / 256, 24);
}

static void test_communicators(void)
{
	const int sent[] = {rank, -rank};
	MPI_Request requests[2];
	MPI_Comm other;
	int value;

	MPI_Comm_dup(WORLD, &other);
	MPI_Isend(&sent[0], 1, MPI_INT, right, 0, WORLD, &requests[0]);
	MPI_Isend(&sent[1], 1, MPI_INT, right, 0, other, &requests[1]);
	MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, other, MPI_STATUS_IGNORE);
	expect(value == -left);
	MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
	expect(value == left);
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	MPI_Comm_free(&other);
}

/* Open MPI hooks these calls for its own registrations, and the provider must see them too. */
static void test_fresh_pages(void)
{
	const size_t size = 2 * (size_t)largest;

	for (int round = 0; round < 3; round++) {
		uint8_t *out = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
				    -1, 0);

		expect(out != MAP_FAILED);
		for (int seed = 2 * round; seed < 2 * round + 2; seed++) {
			fill(out, largest, rank + seed);
			MPI_Sendrecv(out, largest, MPI_BYTE, right, 0, out + largest, largest,
				     MPI_BYTE, left, 0, WORLD, MPI_STATUS_IGNORE);
			expect_filled(out + largest, largest, left + seed);
			if (seed % 2)
				munmap(out, size);
			else
				madvise(out, size, MADV_DONTNEED);
		}
	}
}

const struct test point_tests[] = {
	{"point-expected", test_expected},
	{"point-unexpected", test_unexpected},
	{"point-probe", test_probe},
	{"point-all-pairs", test_all_pairs},
	{"point-order", test_order},
	{"point-flood", test_flood},
	{"point-any-source", test_any_source},
	{"point-synchronous", test_synchronous},
	{"point-cancel", test_cancel},
	{"point-truncation", test_truncation},
	{"point-strided", test_strided},
	{"point-communicators", test_communicators},
	{"point-fresh-pages", test_fresh_pages},
	{0},
};

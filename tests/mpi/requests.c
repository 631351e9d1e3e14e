/* The rarer kinds of request, and long messages whose datatypes have gaps. */
#include <pthread.h>
#include <stddef.h>
#include <string.h>

#include "test.h"

#define THREADS 3
#define MANY 3000

/* Its size divides no power of two, so the ends of pieces fall inside elements. */
struct record {
	char letter;
	double value;
	short number;
};

#define RECORD_BYTES (sizeof(char) + sizeof(double) + sizeof(short))

static MPI_Datatype record_type(void)
{
	MPI_Datatype type;

	MPI_Type_create_struct(3, (int[]){1, 1, 1},
			       (MPI_Aint[]){offsetof(struct record, letter),
					    offsetof(struct record, value),
					    offsetof(struct record, number)},
			       (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_SHORT}, &type);
	MPI_Type_commit(&type);
	return type;
}

static struct record *make_records(int count, int seed)
{
	struct record *records = allocate((size_t)count, sizeof(*records));

	for (int i = 0; i < count; i++)
		records[i] = (struct record){(char)(i + seed), i * 0.5 + seed, (short)(seed - i)};
	return records;
}

/* Frees them too. */
static void expect_records(struct record *records, int count, int seed)
{
	for (int i = 0; i < count; i++)
		expect(records[i].letter == (char)(i + seed) &&
		       records[i].value == i * 0.5 + seed &&
		       records[i].number == (short)(seed - i));
	free(records);
}

static int record_count(void)
{
	return largest / (int)RECORD_BYTES;
}

/* Two are under way at once, and are received in the other order. */
static void exchange_records(int tag)
{
	const int count = record_count();
	struct record *out[] = {make_records(count, rank), make_records(count, rank + 1)};
	MPI_Datatype type = record_type();
	MPI_Request requests[2];

	for (int i = 0; i < 2; i++)
		MPI_Isend(out[i], count, type, right, tag + i, WORLD, &requests[i]);
	for (int i = 2; i--;) {
		struct record *in = allocate((size_t)count + 1, sizeof(*in));
		MPI_Message message;
		MPI_Status status;
		int got;

		MPI_Mprobe(left, tag + i, WORLD, &message, &status);
		MPI_Get_count(&status, type, &got);
		expect(got == count);
		if (i) {
			MPI_Mrecv(in, count + 1, type, &message, &status);
		} else {
			MPI_Request request;

			MPI_Imrecv(in, count + 1, type, &message, &request);
			MPI_Wait(&request, &status);
		}
		MPI_Get_count(&status, type, &got);
		expect(got == count && status.MPI_SOURCE == left && status.MPI_TAG == tag + i);
		expect_records(in, count, left + i);
	}
	MPI_Type_free(&type);
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	free(out[0]);
	free(out[1]);
}

static void test_records(void)
{
	exchange_records(0);
}

/* One side of each message has gaps, and the other none. */
static void test_packed(void)
{
	const int count = record_count(), bytes = count * (int)RECORD_BYTES;
	struct record *out = make_records(count, rank), *in = allocate((size_t)count, sizeof(*in));
	char *packed = allocate((size_t)bytes, 1);
	MPI_Datatype type = record_type();

	MPI_Sendrecv(out, count, type, right, 0, packed, bytes, MPI_PACKED, left, 0, WORLD,
		     MPI_STATUS_IGNORE);
	MPI_Sendrecv(packed, bytes, MPI_PACKED, left, 0, in, count, type, right, 0, WORLD,
		     MPI_STATUS_IGNORE);
	expect_records(in, count, rank);
	MPI_Type_free(&type);
	free(packed);
	free(out);
}

static void test_truncated(void)
{
	const int count = record_count(), fewer = count / 3;
	struct record *out = make_records(count, rank), *in = allocate((size_t)count, sizeof(*in));
	MPI_Datatype type = record_type();
	MPI_Request request;
	int class;

	MPI_Isend(out, count, type, right, 0, WORLD, &request);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Error_class(MPI_Recv(in, fewer, type, left, 0, WORLD, MPI_STATUS_IGNORE), &class);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
	expect(class == MPI_ERR_TRUNCATE && !in[fewer].value);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Type_free(&type);
	free(in);
	free(out);
}

static void test_persistent(void)
{
	const int count = record_count();
	const int room = 3 * (largest + MPI_BSEND_OVERHEAD);
	struct record *out = make_records(count, rank), *in = allocate((size_t)count, sizeof(*in));
	MPI_Datatype type = record_type();
	MPI_Request sends[3], receive;
	void *attached = allocate((size_t)room, 1);

	MPI_Buffer_attach(attached, room);
	MPI_Send_init(out, count, type, right, 0, WORLD, &sends[0]);
	MPI_Ssend_init(out, count, type, right, 0, WORLD, &sends[1]);
	MPI_Bsend_init(out, count, type, right, 0, WORLD, &sends[2]);
	MPI_Recv_init(in, count, type, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &receive);
	MPI_Type_free(&type);
	/* pml/ob1 sends wrong data when a buffered send is started again. */
	for (int round = 0; round < 5; round++) {
		memset(in, 0, (size_t)count * sizeof(*in));
		MPI_Start(&sends[round % 3]);
		MPI_Start(&receive);
		MPI_Wait(&receive, MPI_STATUS_IGNORE);
		MPI_Wait(&sends[round % 3], MPI_STATUS_IGNORE);
		expect(in[count - 1].number == (short)(left - count + 1));
	}
	expect_records(in, count, left);
	for (int i = 0; i < 3; i++)
		MPI_Request_free(&sends[i]);
	MPI_Request_free(&receive);
	MPI_Buffer_detach(&attached, &(int){0});
	free(attached);
	free(out);
}

/* More sends than the provider queues, none of which may block, of which every other is freed. */
static void test_many(void)
{
	int *numbers = allocate(MANY, sizeof(*numbers));
	MPI_Request *requests = allocate(MANY, sizeof(MPI_Request));

	for (int i = 0; i < MANY; i++) {
		numbers[i] = i;
		(i % 3 ? MPI_Isend : MPI_Issend)(&numbers[i], 1, MPI_INT, right, 0, WORLD,
						 &requests[i]);
		if (i % 2)
			MPI_Request_free(&requests[i]);
	}
	for (int i = 0, got; i < MANY; i++) {
		MPI_Recv(&got, 1, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
		expect(got == i);
	}
	MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
	MPI_Barrier(WORLD);
	free(requests);
	free(numbers);
}

static void *exchange_often(void *tag)
{
	for (int round = 0; round < 200; round++) {
		int got;

		MPI_Sendrecv(&round, 1, MPI_INT, right, *(int *)tag, &got, 1, MPI_INT, left,
			     *(int *)tag, WORLD, MPI_STATUS_IGNORE);
		expect(got == round);
		if (round % 50 == 0)
			exchange_records(*(int *)tag + 1);
	}
	return NULL;
}

/* One thread alone, unless MPI_TEST_THREADS is set. */
static void test_threads(void)
{
	pthread_t threads[THREADS];
	int tags[THREADS] = {0};
	int level;

	MPI_Query_thread(&level);
	const int count = level == MPI_THREAD_MULTIPLE ? THREADS : 1;

	for (int i = 1; i < count; i++) {
		tags[i] = 3 * i;
		expect(!pthread_create(&threads[i], NULL, exchange_often, &tags[i]));
	}
	exchange_often(tags);
	for (int i = 1; i < count; i++)
		pthread_join(threads[i], NULL);
}

const struct test request_tests[] = {
	{"request-records", test_records},
	{"request-packed", test_packed},
	{"request-truncated", test_truncated},
	{"request-persistent", test_persistent},
	{"request-many", test_many},
	{"request-threads", test_threads},
	{0},
};

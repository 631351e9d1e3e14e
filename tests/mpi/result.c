/* Correct programs whose results depend on which of an MPI's components the settings choose. */
#include <string.h>

#include "test.h"

/* The third row of a matrix of four by four, so that the type starts at an offset. */
static MPI_Datatype make_row_type(void)
{
	MPI_Datatype row;

	MPI_Type_create_subarray(2, (int[]){4, 4}, (int[]){1, 4}, (int[]){2, 0}, MPI_ORDER_C,
				 MPI_INT, &row);
	MPI_Type_commit(&row);
	return row;
}

static void test_offset_type(void)
{
	MPI_Datatype row = make_row_type();
	MPI_Request request;
	int matrix[16];
	int got[4];

	for (int i = 0; i < 16; i++)
		matrix[i] = i;
	MPI_Send_init(matrix, 1, row, right, 0, WORLD, &request);
	MPI_Start(&request);
	MPI_Recv(got, 4, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect(!memcmp(got, &matrix[8], sizeof(got)));
	MPI_Request_free(&request);
	MPI_Type_free(&row);
}

static void test_synchronous_claimed(void)
{
	MPI_Request request;
	MPI_Message message;
	int got;

	MPI_Issend(&rank, 1, MPI_INT, right, 0, WORLD, &request);
	MPI_Mprobe(left, 0, WORLD, &message, MPI_STATUS_IGNORE);
	MPI_Mrecv(&got, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect(got == left);
}

static void test_cancelled_send(void)
{
	MPI_Request request;
	MPI_Status status;
	int cancelled = 0;
	int ended;
	int got = -1;

	MPI_Issend(&rank, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
	MPI_Cancel(&request);
	MPI_Request_get_status(request, &ended, &status);
	if (ended)
		MPI_Test_cancelled(&status, &cancelled);
	if (!cancelled)
		MPI_Recv(&got, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect(cancelled || got == rank);
}

static void test_each_operation(void)
{
	const struct {
		MPI_Op operation;
		long result; /* of 3 and 6 */
	} cases[] = {{MPI_SUM, 9},  {MPI_REPLACE, 6}, {MPI_NO_OP, 3}, {MPI_MAX, 6},  {MPI_MIN, 3},
		     {MPI_BAND, 2}, {MPI_BOR, 7},     {MPI_BXOR, 5},  {MPI_PROD, 18}};
	const long operand = 6;
	long *cell = allocate(1, sizeof(*cell));
	MPI_Win window;

	MPI_Win_create(cell, sizeof(*cell), 1, MPI_INFO_NULL, WORLD, &window);
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		long old;

		*cell = 3;
		MPI_Barrier(WORLD);
		MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
		MPI_Fetch_and_op(&operand, &old, MPI_LONG, right, 0, cases[i].operation, window);
		MPI_Win_unlock(right, window);
		MPI_Barrier(WORLD);
		expect(old == 3 && *cell == cases[i].result);
	}
	MPI_Win_free(&window);
	free(cell);
}

static void test_allocated_swap(void)
{
	const long zero = 0;
	const long own = rank + 1;
	MPI_Win window;
	long *cell;
	long old;

	MPI_Win_allocate(sizeof(*cell), 1, MPI_INFO_NULL, WORLD, &cell, &window);
	*cell = 0;
	MPI_Win_fence(0, window);
	MPI_Compare_and_swap(&own, &zero, &old, MPI_LONG, right, 0, window);
	MPI_Win_fence(0, window);
	expect(!old && *cell == left + 1);
	MPI_Win_free(&window);
}

static void test_dynamic_size(void)
{
	MPI_Aint *size;
	MPI_Win window;
	int found;

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
	MPI_Win_get_attr(window, MPI_WIN_SIZE, &size, &found);
	expect(found && *size == 0);
	MPI_Win_free(&window);
}

static void test_graph(void)
{
	for (int round = 0; round < 200; round++) {
		const int weights[] = {1, 1, 1};
		MPI_Comm graph;
		int in, out, weighted;

		MPI_Dist_graph_create(WORLD, 1, &rank, (int[]){3}, (int[]){left, rank, right},
				      weights, MPI_INFO_NULL, 0, &graph);
		MPI_Dist_graph_neighbors_count(graph, &in, &out, &weighted);
		expect(in == 3 && out == 3);
		MPI_Comm_free(&graph);
	}
}

static void test_node(void)
{
	char(*names)[MPI_MAX_PROCESSOR_NAME] = allocate(ranks, sizeof(*names));
	int neighbours = 0;
	MPI_Comm node;
	int size;

	MPI_Get_processor_name(names[rank], &size);
	MPI_Allgather(MPI_IN_PLACE, 0, MPI_CHAR, names, sizeof(*names), MPI_CHAR, WORLD);
	for (int other = 0; other < ranks; other++)
		neighbours += !strcmp(names[other], names[rank]);
	MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
	MPI_Comm_size(node, &size);
	expect(size == neighbours);
	MPI_Comm_free(&node);
	free(names);
}

const struct test result_tests[] = {
	{"result-offset-type", test_offset_type},
	{"result-synchronous-claimed", test_synchronous_claimed},
	{"result-cancelled-send", test_cancelled_send},
	{"result-each-operation", test_each_operation},
	{"result-allocated-swap", test_allocated_swap},
	{"result-dynamic-size", test_dynamic_size},
	{"result-graph", test_graph},
	{"result-node", test_node},
	{0},
};

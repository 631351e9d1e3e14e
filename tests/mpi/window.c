/* One-sided calls. */
#include "test.h"

enum flavour {
	CREATED,
	ALLOCATED,
	DYNAMIC,
};

/* `largest` zero bytes on each rank. */
struct window {
	MPI_Win handle;
	enum flavour flavour;
	void *memory;
	MPI_Aint *starts; /* the displacement of each rank's memory */
};

static struct window open_window(enum flavour flavour)
{
	struct window window = {.flavour = flavour, .starts = allocate(ranks, sizeof(MPI_Aint))};
	MPI_Aint start = 0;

	if (flavour == ALLOCATED) {
		MPI_Win_allocate(largest, 1, MPI_INFO_NULL, WORLD, &window.memory, &window.handle);
	} else if (flavour == CREATED) {
		window.memory = allocate(largest, 1);
		MPI_Win_create(window.memory, largest, 1, MPI_INFO_NULL, WORLD, &window.handle);
	} else {
		window.memory = allocate(largest, 1);
		MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window.handle);
		MPI_Win_attach(window.handle, window.memory, largest);
		MPI_Get_address(window.memory, &start);
	}
	MPI_Allgather(&start, 1, MPI_AINT, window.starts, 1, MPI_AINT, WORLD);
	return window;
}

static void close_window(struct window *window)
{
	MPI_Barrier(WORLD);
	if (window->flavour == DYNAMIC)
		MPI_Win_detach(window->handle, window->memory);
	MPI_Win_free(&window->handle);
	if (window->flavour != ALLOCATED)
		free(window->memory);
	free(window->starts);
}

/* Within a passive epoch: orders everybody's flushed operations and local accesses. */
static void meet(const struct window *window)
{
	MPI_Win_sync(window->handle);
	MPI_Barrier(WORLD);
	MPI_Win_sync(window->handle);
}

static void test_fence(void)
{
	struct window window = open_window(CREATED);
	uint8_t *bytes = allocate(largest, 1);

	for (int size = 0; size >= 0; size = next_size(size)) {
		int offset = largest - size;

		fill(bytes, size, rank + size);
		MPI_Win_fence(0, window.handle);
		MPI_Put(bytes, size, MPI_BYTE, right, offset, size, MPI_BYTE, window.handle);
		MPI_Win_fence(0, window.handle);
		expect_filled((uint8_t *)window.memory + offset, size, left + size);
		MPI_Get(bytes, size, MPI_BYTE, left, offset, size, MPI_BYTE, window.handle);
		MPI_Win_fence(0, window.handle);
		expect_filled(bytes, size, (left + ranks - 1) % ranks + size);
	}
	close_window(&window);
	free(bytes);
}

/* A flush alone must make a put visible at its target. */
static void put_and_get_passively(enum flavour flavour)
{
	struct window window = open_window(flavour);
	uint8_t *bytes = allocate(largest, 1);
	MPI_Aint start = window.starts[right];

	MPI_Win_lock_all(0, window.handle);
	for (int size = 1; size <= largest; size *= 7) {
		fill(bytes, size, rank + size);
		MPI_Put(bytes, size, MPI_BYTE, right, start, size, MPI_BYTE, window.handle);
		MPI_Win_flush(right, window.handle);
		meet(&window);
		expect_filled(window.memory, size, left + size);
		fill(window.memory, size, rank - size);
		meet(&window);
		MPI_Get(bytes, size, MPI_BYTE, right, start, size, MPI_BYTE, window.handle);
		MPI_Win_flush_local(right, window.handle);
		expect_filled(bytes, size, right - size);
	}
	MPI_Win_unlock_all(window.handle);
	close_window(&window);
	free(bytes);
}

static void test_flush(void)
{
	put_and_get_passively(CREATED);
}

static void test_allocated(void)
{
	put_and_get_passively(ALLOCATED);
}

static void test_dynamic(void)
{
	put_and_get_passively(DYNAMIC);
}

static MPI_Group group_of(int member)
{
	MPI_Group world;
	MPI_Group group;

	MPI_Comm_group(WORLD, &world);
	MPI_Group_incl(world, 1, &member, &group);
	MPI_Group_free(&world);
	return group;
}

static void test_post_start(void)
{
	enum {
		BLOCKS = 16,
		BLOCK = 100
	};
	struct window window = open_window(CREATED);
	MPI_Group origin = group_of(left);
	MPI_Group target = group_of(right);
	uint8_t bytes[BLOCKS * BLOCK];
	MPI_Datatype strided;

	MPI_Type_vector(BLOCKS, BLOCK, 2 * BLOCK, MPI_BYTE, &strided);
	MPI_Type_commit(&strided);
	for (int i = 0; i < BLOCKS; i++)
		fill(bytes + i * BLOCK, BLOCK, rank + i);
	MPI_Win_post(origin, 0, window.handle);
	MPI_Win_start(target, 0, window.handle);
	MPI_Put(bytes, sizeof(bytes), MPI_BYTE, right, 0, 1, strided, window.handle);
	MPI_Win_complete(window.handle);
	MPI_Win_wait(window.handle);
	for (int i = 0; i < BLOCKS; i++) {
		const uint8_t *block = (uint8_t *)window.memory + 2 * i * BLOCK;

		expect_filled(block, BLOCK, left + i);
		expect(!block[BLOCK]);
	}
	MPI_Type_free(&strided);
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
	close_window(&window);
}

static void test_accumulate(void)
{
	struct window window = open_window(CREATED);
	int most = largest / 64;
	double *values = allocate(most, sizeof(double));
	const double *sums = window.memory;

	for (int i = 0; i < most; i++)
		values[i] = i + 1;
	MPI_Win_fence(0, window.handle);
	for (int target = 0; target < ranks; target++) {
		MPI_Accumulate(values, most, MPI_DOUBLE, target, 0, most, MPI_DOUBLE, MPI_SUM,
			       window.handle);
		MPI_Accumulate(values, 3, MPI_DOUBLE, target, 0, 3, MPI_DOUBLE, MPI_SUM,
			       window.handle);
	}
	MPI_Win_fence(0, window.handle);
	for (int i = 0; i < most; i++)
		expect(sums[i] == (i < 3 ? 2.0 : 1.0) * ranks * (i + 1));
	close_window(&window);
	free(values);
}

enum {
	ROUNDS = 20
};

static void expect_each_once(const int64_t mine[ROUNDS])
{
	int64_t *all = allocate(ranks * ROUNDS, sizeof(int64_t));
	bool *seen = allocate(ranks * ROUNDS, sizeof(bool));

	MPI_Allgather(mine, ROUNDS, MPI_INT64_T, all, ROUNDS, MPI_INT64_T, WORLD);
	for (int i = 0; i < ranks * ROUNDS; i++) {
		expect(all[i] >= 0 && all[i] < ranks * ROUNDS && !seen[all[i]]);
		seen[all[i]] = true;
	}
	free(all);
	free(seen);
}

/* Every rank, the owner too, draws tickets from one counter. */
static void test_fetch_and_add(void)
{
	struct window window = open_window(CREATED);
	const int64_t one = 1;
	int64_t tickets[ROUNDS];

	MPI_Win_lock_all(0, window.handle);
	for (int i = 0; i < ROUNDS; i++) {
		MPI_Fetch_and_op(&one, &tickets[i], MPI_INT64_T, 0, 0, MPI_SUM, window.handle);
		MPI_Win_flush(0, window.handle);
	}
	meet(&window);
	expect(rank || *(int64_t *)window.memory == ranks * ROUNDS);
	MPI_Win_unlock_all(window.handle);
	expect_each_once(tickets);
	close_window(&window);
}

static void draw_by_swapping(bool owner_swaps)
{
	struct window window = open_window(CREATED);
	int64_t tickets[ROUNDS];
	int64_t guess = 0;
	int drawn = 0;

	MPI_Win_lock_all(0, window.handle);
	for (; !rank && !owner_swaps && drawn < ROUNDS; drawn++)
		tickets[drawn] = (*(int64_t *)window.memory)++;
	meet(&window);
	while (drawn < ROUNDS) {
		int64_t next = guess + 1;
		int64_t found;

		MPI_Compare_and_swap(&next, &guess, &found, MPI_INT64_T, 0, 0, window.handle);
		MPI_Win_flush(0, window.handle);
		if (found == guess)
			tickets[drawn++] = found++;
		guess = found;
	}
	MPI_Win_unlock_all(window.handle);
	expect_each_once(tickets);
	close_window(&window);
}

static void test_compare_and_swap(void)
{
	draw_by_swapping(false);
}

static void test_swap_with_owner(void)
{
	draw_by_swapping(true);
}

static void test_exclusive_lock(void)
{
	struct window window = open_window(CREATED);
	int64_t tickets[ROUNDS];

	for (int i = 0; i < ROUNDS; i++) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.handle);
		MPI_Get(&tickets[i], 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window.handle);
		MPI_Win_flush(0, window.handle);
		int64_t next = tickets[i] + 1;
		MPI_Put(&next, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window.handle);
		MPI_Win_unlock(0, window.handle);
	}
	expect_each_once(tickets);
	close_window(&window);
}

/* Accumulates from one origin to one place take effect in order, with no flush between them. */
static void test_accumulate_order(void)
{
	struct window window = open_window(CREATED);
	int32_t values[ROUNDS];
	int32_t before[ROUNDS];

	MPI_Win_lock_all(0, window.handle);
	for (int i = 0; i < ROUNDS; i++) {
		values[i] = i + 1;
		MPI_Get_accumulate(&values[i], 1, MPI_INT32_T, &before[i], 1, MPI_INT32_T, right, 0,
				   1, MPI_INT32_T, MPI_REPLACE, window.handle);
	}
	MPI_Win_unlock_all(window.handle);
	for (int i = 0; i < ROUNDS; i++)
		expect(before[i] == i);
	close_window(&window);
}

/* This needs no provider, but the settings that select one must leave it working. */
static void test_shared(void)
{
	MPI_Comm node;
	MPI_Aint size;
	MPI_Win handle;
	int *first;
	int *mine;
	int lowest;
	int unit;

	MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
	MPI_Allreduce(&rank, &lowest, 1, MPI_INT, MPI_MIN, node);
	MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &mine, &handle);
	*mine = rank + 1;
	MPI_Win_fence(0, handle);
	MPI_Win_shared_query(handle, 0, &size, &unit, &first);
	expect(*first == lowest + 1);
	MPI_Win_fence(0, handle);
	MPI_Win_free(&handle);
	MPI_Comm_free(&node);
}

const struct test window_tests[] = {
	{"window-fence", test_fence},
	{"window-flush", test_flush},
	{"window-allocated", test_allocated},
	{"window-dynamic", test_dynamic},
	{"window-post-start", test_post_start},
	{"window-accumulate-sum", test_accumulate},
	{"window-accumulate-order", test_accumulate_order},
	{"window-fetch-and-add", test_fetch_and_add},
	{"window-compare-and-swap", test_compare_and_swap},
	{"window-swap-with-owner", test_swap_with_owner},
	{"window-exclusive-lock", test_exclusive_lock},
	{"window-shared", test_shared},
	{0},
};

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "test.h"

int rank;
int ranks;
int left;
int right;
int largest = (4 << 20) + 3;

static const char *running = "start";

void give_up(const char *file, int line, const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "%s failed on rank %d, %s:%d: %s\n", running, rank, file, line, text);
	MPI_Abort(WORLD, 1);
	abort();
}

void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	expect(memory);
	return memory;
}

int next_size(int size)
{
	if (size == largest)
		return -1;
	/* 2^n - 1, 2^n, 2^n + 1; only the last of them above 64 KiB, where each takes a while. */
	bool past_power = size > 2 && !((size - 1) & (size - 2));
	int next = !past_power ? size + 1 : size > 65536 ? 2 * size - 1 : 2 * size - 3;

	if (next == size)
		next++;
	return next < largest ? next : largest;
}

static uint8_t pattern(unsigned position, unsigned seed)
{
	return (uint8_t)(((position + seed * 7919U + 1) * 2654435761U) >> 24);
}

void fill(uint8_t *bytes, int size, int seed)
{
	for (int i = 0; i < size; i++)
		bytes[i] = pattern(i, seed);
}

void check_filled(const char *file, int line, const uint8_t *bytes, int size, int seed)
{
	for (int i = 0; i < size; i++)
		if (bytes[i] != pattern(i, seed))
			give_up(file, line, "byte %d of %d is %#x, not %#x", i, size, bytes[i],
				pattern(i, seed));
}

static bool is_wanted(const char *name, char **prefixes)
{
	for (char **prefix = prefixes; *prefix; prefix++)
		if (!strncmp(name, *prefix, strlen(*prefix)))
			return true;
	return !*prefixes;
}

static int run_tests(const struct test *tests, char **prefixes)
{
	int count = 0;

	for (const struct test *test = tests; test->name; test++) {
		if (!is_wanted(test->name, prefixes))
			continue;
		double began = MPI_Wtime();

		running = test->name;
		test->run();
		MPI_Barrier(WORLD);
		count++;
		if (!rank) {
			printf("%s: verified in %.2f s\n", test->name, MPI_Wtime() - began);
			fflush(stdout);
		}
	}
	return count;
}

static int run_all(char **prefixes)
{
	int count = run_tests(point_tests, prefixes);

	count += run_tests(request_tests, prefixes);
	count += run_tests(collective_tests, prefixes);
	count += run_tests(window_tests, prefixes);
	/* Only when named: suites that keep MPICH on the provider inside a node would fail them. */
	return count + (*prefixes ? run_tests(result_tests, prefixes) : 0);
}

/* With MPI_TEST_WHILE, the tests are repeated for as long as rank 0 finds that file. */
static bool is_to_repeat(void)
{
	const char *path = getenv("MPI_TEST_WHILE");
	int again = path && !access(path, F_OK);

	if (path)
		MPI_Bcast(&again, 1, MPI_INT, 0, WORLD);
	return again;
}

/* [MPI_TEST_THREADS=multiple] mpi-test [--largest BYTES] [START OF A TEST'S NAME...] */
int main(int count, char **arguments)
{
	const int level = getenv("MPI_TEST_THREADS") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
	int given_level;

	MPI_Init_thread(&count, &arguments, level, &given_level);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;

	char **prefixes = arguments + 1;
	if (count > 2 && !strcmp(*prefixes, "--largest")) {
		long given = strtol(prefixes[1], NULL, 10);

		expect(given >= 4096 && given <= 1 << 29);
		largest = (int)given;
		prefixes += 2;
	}
	do
		expect(run_all(prefixes) > 0);
	while (is_to_repeat());
	MPI_Finalize();
	return 0;
}

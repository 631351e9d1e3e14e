/* An MPI program that checks every byte it receives. Any number of ranks will do. */
#ifndef TESTS_MPI_TEST_H
#define TESTS_MPI_TEST_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD

extern int rank;
extern int ranks;
extern int left; /* the neighbours in a ring */
extern int right;
extern int largest; /* bytes in the longest message */

struct test {
	const char *name;
	void (*run)(void);
};

/* Each ends with an empty entry. */
extern const struct test point_tests[];
extern const struct test request_tests[];
extern const struct test collective_tests[];
extern const struct test window_tests[];
extern const struct test result_tests[];

#define expect(condition)                                                                          \
	((condition) ? (void)0 : give_up(__FILE__, __LINE__, "not %s", #condition))
__attribute__((format(printf, 3, 4))) _Noreturn void give_up(const char *file, int line,
							     const char *format, ...);

/* Zeroed; gives up if there is no memory. */
void *allocate(size_t count, size_t size);

/*
 * `for (int size = 0; size >= 0; size = next_size(size))` passes on both sides of each power of
 * two, where protocols change, and ends with `largest`.
 */
int next_size(int size);

/* Bytes that depend on the seed and on their position, so that a misplaced piece shows. */
void fill(uint8_t *bytes, int size, int seed);
#define expect_filled(bytes, size, seed) check_filled(__FILE__, __LINE__, bytes, size, seed)
void check_filled(const char *file, int line, const uint8_t *bytes, int size, int seed);

#endif

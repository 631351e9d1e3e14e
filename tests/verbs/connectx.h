/* For tests that run under tests/connectx/run: its `connectx` command. A failure ends the test. */
#ifndef OL_TESTS_VERBS_CONNECTX_H
#define OL_TESTS_VERBS_CONNECTX_H

#include "base/compiler.h"

/* Returns the number that a `get` prints. */
uint64_t connectx(const char *format, ...) OL_PRINTF(1, 2);

/* A counter of mlx5_0. */
uint64_t counted(const char *counter);

/* A cmocka fixture: leaves a plain mlx5_0, and clears the settings that tests change. */
int connectx_reset(void **state);

#endif

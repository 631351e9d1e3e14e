/* A listener and both ends of a connection to it, all in this process. */
#ifndef TESTS_LWRDMA_FIXTURE_H
#define TESTS_LWRDMA_FIXTURE_H

#include <lwrdma.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

#include <cmocka.h>

#define LONG_ENOUGH 60000
#define LARGE ((size_t)300 * 1000)

#define assert_ok(call) assert_result(call, 0)
#define assert_result(call, expected) check_result(call, expected, #call, __FILE__, __LINE__)

extern const char *host;
extern lwrdma *listener, *client, *server;

/* `lent` is exposed by the listener, and `region` is the client's view of it. */
extern uint8_t lent[LARGE], local[LARGE];
extern lwrdma_region region;

void check_result(int64_t result, int64_t expected, const char *call, const char *file, int line);
void assert_mentions(int64_t error, const char *text);
void fill(uint8_t *buffer, size_t size, unsigned seed);
bool becomes_readable(lwrdma *handle, int timeout);
void connect_pair(void);
void close_pair(void);

/* Each returns the number of failures. */
int run_memory_tests(void);
int run_message_tests(void);
int run_failure_tests(void);

int set_up(void **state);
int tear_down(void **state);

/* What this program does when it is started as a peer that will be killed. */
_Noreturn void be_victim(int port);

/* And as clients that connect until one is refused. Its status is the number that were served. */
_Noreturn void be_crowd(int port);

#endif

/*
 * Threads that live in someone else's process. It needs only the C library: liblwrdma has it too.
 */
#ifndef OL_BASE_THREAD_H
#define OL_BASE_THREAD_H

#include <pthread.h>

/*
 * Starts a thread with a small stack, whatever `ulimit -s` is. It blocks every signal except those
 * that its own instructions raise, for which the program's handlers run on it. The name has at most
 * 15 characters. Returns 0 or an errno value.
 */
int ol_thread_create(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

#endif

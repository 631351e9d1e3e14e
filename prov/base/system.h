/* What the provider takes from the kernel: descriptors, shared memory, threads, random numbers. */
#ifndef OL_BASE_SYSTEM_H
#define OL_BASE_SYSTEM_H

#include <pthread.h>

#include "base/compiler.h"

/*
 * Takes the result of a call that opens a descriptor (with CLOEXEC). Returns the descriptor, or
 * reports that `action` failed and returns a negative code. A forked child closes every such
 * descriptor, since its copies would hide the parent's death from peers.
 */
int ol_fd_adopt(int fd, const char *action);

/* Closes an adopted descriptor, if `*fd` is not negative, and sets `*fd` to -1. */
void ol_fd_close(int *fd);

/* Undoes ol_fd_adopt for a descriptor that a library is about to close. */
void ol_fd_forget(int fd);

/* An adopted descriptor of `size` zero bytes that can neither shrink nor grow. */
int ol_memfd_create(const char *name, size_t size);

/* Maps such a descriptor, perhaps a peer's: checks its seals and size. NULL on failure. */
void *ol_memfd_map(int fd, size_t size);

/* As ol_thread_create, but a failure is reported, and gives a negative code. */
int ol_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Unpredictable and never zero. */
uint64_t ol_random(void);

#endif

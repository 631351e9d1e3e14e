/* What the provider tells the tools that an application may run under. */
#ifndef OL_BASE_CHECKERS_H
#define OL_BASE_CHECKERS_H

#include "base/causality.h"

/*
 * valgrind does not see what an adapter or another process writes, and takes it for uninitialised.
 */
#ifdef OL_VALGRIND
#include <valgrind/memcheck.h>
#define ol_mark_initialised(memory, length)                                                        \
	((void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(memory, length))
#else
#define ol_mark_initialised(memory, length) ((void)0)
#endif

/*
 * Whether the application is built with ThreadSanitizer and the provider is not. The tool then sees
 * the provider's copies and mutexes but not its atomics, so only mutexes may order threads.
 */
static inline bool ol_atomics_are_unseen(void)
{
#if defined(OL_THREAD_SANITIZER) || defined(__SANITIZE_THREAD__)
	return false;
#else
	extern void thread_sanitizer_acquire(void *address) __asm__("__tsan_acquire")
		__attribute__((weak, visibility("default")));

	return thread_sanitizer_acquire;
#endif
}

#endif

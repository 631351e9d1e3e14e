/*
 * A frame orders what its sender did before it and what its receiver does after. ThreadSanitizer
 * cannot see that when both are in one process, because the frame goes through the kernel or
 * through two mappings of the same memory. In other builds these are empty.
 */
#ifndef OL_BASE_CAUSALITY_H
#define OL_BASE_CAUSALITY_H

#include "base/compiler.h"

#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define OL_THREAD_SANITIZER
#endif
#endif

#if defined(OL_THREAD_SANITIZER) || defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>

/* Weak, so that every file shares the one array. */
__attribute__((weak)) uint64_t ol_causality_marks[1024];

static inline void *ol_causality_mark(uint64_t receiver)
{
	return &ol_causality_marks[receiver % ol_count_of(ol_causality_marks)];
}

#define ol_causality_send(receiver) __tsan_release(ol_causality_mark(receiver))
#define ol_causality_receive(receiver) __tsan_acquire(ol_causality_mark(receiver))

/* Around stores of the very bytes that another thread may be storing in the same place. */
#define ol_duplicate_stores_begin(are)                                                             \
	((are) ? AnnotateIgnoreWritesBegin(__FILE__, __LINE__) : (void)0)
#define ol_duplicate_stores_end(are) ((are) ? AnnotateIgnoreWritesEnd(__FILE__, __LINE__) : (void)0)
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);
#else
#define ol_duplicate_stores_begin(are) ((void)0)
#define ol_duplicate_stores_end(are) ((void)0)
#define ol_causality_send(receiver) ((void)0)
#define ol_causality_receive(receiver) ((void)0)
#endif

#endif

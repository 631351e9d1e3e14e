/* Assertions. Only --enable-debug checks them: the usual plugin never ends a process. */
#ifndef OL_BASE_DEBUG_H
#define OL_BASE_DEBUG_H

#if OL_DEBUG
#include <assert.h>
#define ol_assert(condition) assert(condition)
#else
#define OL_DEBUG 0
#define ol_assert(condition) ((void)(0 && (condition)))
#endif

#endif

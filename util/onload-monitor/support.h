/* Memory, time and text, for onload-monitor and onload-top. */
#ifndef ONLOAD_MONITOR_SUPPORT_H
#define ONLOAD_MONITOR_SUPPORT_H

#include <math.h>

#include "base/compiler.h"

/* A rate or a level that is not known. Arithmetic keeps it unknown, and JSON shows it as null. */
#define UNKNOWN ((double)NAN)

/* Zeroed. Ends the program if memory has run out. */
__attribute__((returns_nonnull)) void *allocate(size_t count, size_t size);
__attribute__((returns_nonnull)) void *duplicate(const void *items, size_t count, size_t size);

double wall_seconds(void);
double steady_seconds(void);

/*
 * Copies at most `length` bytes of untrusted text, which need not be terminated. What is not
 * printable UTF-8 becomes '?', and the rest of `clean` is zeroed.
 */
void clean_text(char *clean, size_t size, const char *text, size_t length);

#endif

/* Memory, time and text, for onload-monitor and onload-top. */
#ifndef ONLOAD_MONITOR_SUPPORT_H
#define ONLOAD_MONITOR_SUPPORT_H

#include <math.h>
#include <sys/types.h>

#include "base/compiler.h"

/* A rate or a level that is not known. Arithmetic keeps it unknown, and JSON shows it as null. */
#define UNKNOWN ((double)NAN)

#define USER_NAME_MAX 33

/* Zeroed. Ends the program if memory has run out. */
__attribute__((returns_nonnull)) void *allocate(size_t count, size_t size);
__attribute__((returns_nonnull)) void *duplicate(const void *items, size_t count, size_t size);

double wall_seconds(void);
double steady_seconds(void);

/* From one clock to the other. A time before the machine started becomes its first instant. */
double steady_to_wall(double steady);
double wall_to_steady(double wall);

/*
 * Copies at most `length` bytes of untrusted text, which need not be terminated. What is not
 * printable UTF-8 becomes '?', and the rest of `clean` is zeroed.
 */
void clean_text(char *clean, size_t size, const char *text, size_t length);

/* The login name, or else the number. */
void name_user(char name[USER_NAME_MAX], uid_t uid);

#endif

/*
 * Values as people type them. Each parser ignores case and outer spaces, and takes all
 * or nothing.
 */
#ifndef OL_BASE_PARSE_H
#define OL_BASE_PARSE_H

#include <sched.h>

#include "base/compiler.h"

/* Strips outer spaces in place. */
char *ol_trim(char *text);

/* Decimal, or hexadecimal after 0x. A leading zero does not mean octal. */
bool ol_parse_number(const char *text, uint64_t max, uint64_t *number);

/* A whole number with an optional binary unit: 4096, 64k, "64 KiB", 2MB, 1g. */
bool ol_parse_size(const char *text, size_t *size);

/* Seconds, perhaps with a fraction or the unit us, ms, s or min. Gives nanoseconds. */
bool ol_parse_duration(const char *text, uint64_t *duration);

/* 1, yes, on, true; 0, no, off, false. */
bool ol_parse_bool(const char *text, bool *value);

/* "5" or "5-9". */
bool ol_parse_range(const char *text, uint64_t max, uint64_t *low, uint64_t *high);

/* "0-3,8". */
bool ol_parse_cpus(const char *text, cpu_set_t *cpus);

#endif

/* Making and adding up JSON values, for onload-monitor and onload-top. */
#ifndef ONLOAD_MONITOR_JSON_H
#define ONLOAD_MONITOR_JSON_H

#include <jansson.h>

#include "util/onload-monitor/support.h"

/* Of the JSON that both programs give. Fields may be added without changing it. */
#define API_VERSION 1

/* `count`, or the largest that JSON holds. */
json_int_t json_count(uint64_t count);

/* Null if unknown. */
json_t *json_measure(double value);

/* Null if negative. */
json_t *json_index(int64_t value);

/* The member `key` of `object`, which is first set to make() if it is missing. */
json_t *json_member(json_t *object, const char *key, json_t *(*make)(void));

/* Adds to the integer `key` of `object`, or to its rate. A missing one counts as zero. */
void json_add_count(json_t *object, const char *key, uint64_t count);
void json_add_rate(json_t *object, const char *key, double rate);

/* The number `key` of `object`, or 0. */
double json_number_at(const json_t *object, const char *key);
json_int_t json_integer_at(const json_t *object, const char *key);

/* The string `key` of `object`, or "". */
const char *json_text(const json_t *object, const char *key);

/* Consumes an object, and returns an array of its values, sorted by their number `key`. */
json_t *json_largest_first(json_t *object, const char *key);

#endif

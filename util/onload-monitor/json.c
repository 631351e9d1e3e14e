#include "util/onload-monitor/json.h"

#include <stdlib.h>

json_int_t json_count(uint64_t count)
{
	return (json_int_t)ol_min(count, INT64_MAX);
}

json_t *json_measure(double value)
{
	return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_index(int64_t value)
{
	return value < 0 ? json_null() : json_integer(value);
}

json_t *json_member(json_t *object, const char *key, json_t *(*make)(void))
{
	if (!json_object_get(object, key))
		json_object_set_new(object, key, make());
	return json_object_get(object, key);
}

void json_add_count(json_t *object, const char *key, uint64_t count)
{
	const uint64_t before = (uint64_t)json_integer_value(json_object_get(object, key));

	json_object_set_new(object, key,
			    json_integer(json_count(before + (uint64_t)json_count(count))));
}

void json_add_rate(json_t *object, const char *key, double rate)
{
	const json_t *before = json_object_get(object, key);

	if (!json_is_null(before))
		json_object_set_new(object, key, json_measure(json_number_value(before) + rate));
}

double json_number_at(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

json_int_t json_integer_at(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

const char *json_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

struct ranked {
	double size;
	size_t index; /* breaks ties, so that pages of the result do not overlap */
	json_t *value;
};

static int larger_first(const void *left, const void *right)
{
	const struct ranked *a = left;
	const struct ranked *b = right;

	if (a->size < b->size || a->size > b->size)
		return a->size < b->size ? 1 : -1;
	return (a->index > b->index) - (a->index < b->index);
}

json_t *json_largest_first(json_t *object, const char *key)
{
	struct ranked *all = allocate(json_object_size(object), sizeof(*all));
	json_t *largest = json_array();
	size_t count = 0;
	const char *name;
	json_t *value;

	json_object_foreach(object, name, value) {
		all[count] = (struct ranked){json_number_value(json_object_get(value, key)), count,
					     value};
		count++;
	}
	qsort(all, count, sizeof(*all), larger_first);
	for (size_t i = 0; i < count; i++)
		json_array_append(largest, all[i].value);
	free(all);
	json_decref(object);
	return largest;
}

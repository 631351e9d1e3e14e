#include "util/onload-monitor/support.h"

#include <err.h>
#include <locale.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "base/clock.h"

void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count ? count : 1, size);

	if (!memory)
		errx(EXIT_FAILURE, "out of memory");
	return memory;
}

void *duplicate(const void *items, size_t count, size_t size)
{
	void *copy = allocate(count, size);

	return count ? memcpy(copy, items, count * size) : copy;
}

double wall_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / OL_SECOND;
}

double steady_seconds(void)
{
	return (double)ol_now() / OL_SECOND;
}

static locale_t utf8;

/* Without this locale, only ASCII passes. */
static void load_utf8(void)
{
	utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	if (!utf8)
		utf8 = newlocale(LC_CTYPE_MASK, "C", NULL);
}

/* These turn the text after them around, so one name could disguise the rest of a line. */
static bool overrides_direction(wchar_t character)
{
	return (character >= 0x202a && character <= 0x202e) ||
	       (character >= 0x2066 && character <= 0x2069);
}

void clean_text(char *clean, size_t size, const char *text, size_t length)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_utf8);
	const locale_t saved = uselocale(utf8);
	length = strnlen(text, ol_min(length, size - 1));
	memset(clean, 0, size);
	for (size_t at = 0; at < length;) {
		wchar_t character;
		const size_t taken = mbrtowc(&character, text + at, length - at, &(mbstate_t){0});

		if (taken > length - at || !iswprint((wint_t)character) ||
		    overrides_direction(character)) {
			clean[at++] = '?';
		} else {
			memcpy(clean + at, text + at, taken);
			at += taken;
		}
	}
	uselocale(saved);
}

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

const char *json_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

struct ranked {
	double size;
	json_t *value;
};

static int larger_first(const void *left, const void *right)
{
	const double a = ((const struct ranked *)left)->size;
	const double b = ((const struct ranked *)right)->size;

	return (a < b) - (a > b);
}

json_t *json_largest(json_t *object, const char *key, size_t limit)
{
	struct ranked *all = allocate(json_object_size(object), sizeof(*all));
	json_t *largest = json_array();
	size_t count = 0;
	const char *name;
	json_t *value;

	json_object_foreach(object, name, value)
		all[count++] =
			(struct ranked){json_number_value(json_object_get(value, key)), value};
	qsort(all, count, sizeof(*all), larger_first);
	for (size_t i = 0; i < ol_min(count, limit); i++)
		json_array_append(largest, all[i].value);
	free(all);
	json_decref(object);
	return largest;
}

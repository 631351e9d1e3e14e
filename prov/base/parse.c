#include "base/parse.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"

struct unit {
	const char *name;
	uint64_t factor;
};

static const char *skip_spaces(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

char *ol_trim(char *text)
{
	text += skip_spaces(text) - text;
	for (size_t end = strlen(text); end && isspace((unsigned char)text[end - 1]); end--)
		text[end - 1] = '\0';
	return text;
}

static bool is_word(const char *text, const char *word)
{
	text = skip_spaces(text);
	return !strncasecmp(text, word, strlen(word)) && !*skip_spaces(text + strlen(word));
}

/* These return what follows the thing that they read, or NULL. */

static const char *take_digits(const char *text, unsigned base, uint64_t *number)
{
	static const char digits[] = "0123456789abcdef";
	const char *const start = text;

	for (*number = 0;; text++) {
		const char *digit = memchr(digits, tolower((unsigned char)*text), base);

		if (!digit)
			return text == start ? NULL : text;
		if (__builtin_mul_overflow(*number, base, number) ||
		    __builtin_add_overflow(*number, digit - digits, number))
			return NULL;
	}
}

static const char *take_range(const char *text, uint64_t max, uint64_t *low, uint64_t *high)
{
	text = take_digits(skip_spaces(text), 10, low);
	if (!text)
		return NULL;
	*high = *low;
	text = skip_spaces(text);
	if (*text == '-')
		text = take_digits(skip_spaces(text + 1), 10, high);
	return text && *low <= *high && *high <= max ? skip_spaces(text) : NULL;
}

/* 0 if the text names none of the units. */
static uint64_t factor_of(const char *text, const struct unit *units, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (is_word(text, units[i].name))
			return units[i].factor;
	return 0;
}

bool ol_parse_number(const char *text, uint64_t max, uint64_t *number)
{
	text = skip_spaces(text);
	text = strncasecmp(text, "0x", 2) ? take_digits(text, 10, number)
					  : take_digits(text + 2, 16, number);
	return text && !*skip_spaces(text) && *number <= max;
}

bool ol_parse_size(const char *text, size_t *size)
{
	static const struct unit units[] = {
		{"", 1},	  {"b", 1},	   {"k", 1 << 10},   {"kb", 1 << 10},
		{"kib", 1 << 10}, {"m", 1 << 20},  {"mb", 1 << 20},  {"mib", 1 << 20},
		{"g", 1 << 30},	  {"gb", 1 << 30}, {"gib", 1 << 30},
	};
	uint64_t number;

	text = take_digits(skip_spaces(text), 10, &number);
	const uint64_t factor = text ? factor_of(text, units, ol_count_of(units)) : 0;
	return factor && !__builtin_mul_overflow(number, factor, size);
}

bool ol_parse_duration(const char *text, uint64_t *duration)
{
	static const struct unit units[] = {
		{"", OL_SECOND}, {"s", OL_SECOND},	  {"us", OL_US},
		{"ms", OL_MS},	 {"min", 60 * OL_SECOND},
	};
	uint64_t whole;
	double fraction = 0;

	/* Not strtod, which follows the application's locale. */
	text = take_digits(skip_spaces(text), 10, &whole);
	if (!text)
		return false;
	if (*text == '.') {
		double place = 1;

		while (isdigit((unsigned char)*++text))
			fraction += (*text - '0') * (place /= 10);
	}
	const uint64_t factor = factor_of(text, units, ol_count_of(units));
	if (!factor || whole >= UINT64_MAX / 4 / factor)
		return false;
	*duration = whole * factor + ((uint64_t)(2 * fraction * (double)factor) + 1) / 2;
	return true;
}

bool ol_parse_bool(const char *text, bool *value)
{
	static const char *const words[] = {"0", "1", "no", "yes", "off", "on", "false", "true"};

	for (size_t i = 0; i < ol_count_of(words); i++) {
		if (is_word(text, words[i])) {
			*value = i % 2;
			return true;
		}
	}
	return false;
}

bool ol_parse_range(const char *text, uint64_t max, uint64_t *low, uint64_t *high)
{
	text = take_range(text, max, low, high);
	return text && !*text;
}

bool ol_parse_cpus(const char *text, cpu_set_t *cpus)
{
	CPU_ZERO(cpus);
	do {
		uint64_t low;
		uint64_t high;

		text = take_range(text, CPU_SETSIZE - 1, &low, &high);
		if (!text)
			return false;
		for (; low <= high; low++)
			CPU_SET(low, cpus);
	} while (*text++ == ',');
	return !text[-1];
}

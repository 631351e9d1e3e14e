#include "util/onload-monitor/support.h"

#include <err.h>
#include <locale.h>
#include <pthread.h>
#include <pwd.h>
#include <stdio.h>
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

double steady_to_wall(double steady)
{
	return wall_seconds() - (steady_seconds() - steady);
}

double wall_to_steady(double wall)
{
	return fmax(steady_seconds() - fmax(wall_seconds() - wall, 0), 1e-9);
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

void name_user(char name[USER_NAME_MAX], uid_t uid)
{
	struct passwd entry;
	struct passwd *found = NULL;
	char buffer[4096];

	getpwuid_r(uid, &entry, buffer, sizeof(buffer), &found);
	if (found && strlen(found->pw_name) < USER_NAME_MAX)
		clean_text(name, USER_NAME_MAX, found->pw_name, USER_NAME_MAX);
	else
		snprintf(name, USER_NAME_MAX, "%u", uid);
}

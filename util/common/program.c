#include "util/common/program.h"

#include <err.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void refuse(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	verrx(EXIT_REFUSED, format, arguments);
}

char *text_of(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		refuse("out of memory");
	va_end(arguments);
	return text;
}

char *own_path(void)
{
	char *path = realpath("/proc/self/exe", NULL);

	if (!path)
		err(EXIT_REFUSED, "cannot find its own file through /proc/self/exe");
	return path;
}

static char *real_program(const char *path)
{
	struct stat status;

	if (stat(path, &status) || !S_ISREG(status.st_mode) || access(path, X_OK))
		return NULL;
	return realpath(path, NULL);
}

char *find_program(const char *name)
{
	const char *search = getenv("PATH");
	char *rest = text_of("%s", search ? search : "/bin:/usr/bin");
	char *found = NULL;

	if (strchr(name, '/'))
		return real_program(name);
	while (rest && !found) {
		const char *folder = strsep(&rest, ":");

		found = real_program(text_of("%s/%s", *folder ? folder : ".", name));
	}
	return found;
}

void add_word(struct words *words, const char *word)
{
	char **grown = reallocarray(words->word, words->count + 2, sizeof(*grown));

	if (!grown)
		refuse("out of memory");
	grown[words->count++] = (char *)word;
	grown[words->count] = NULL;
	words->word = grown;
}

char *look_for_installed(const char *file)
{
	char *beside = text_of("%s/lib/%s", dirname(dirname(own_path())), file);
	char *configured = text_of("%s/%s", ONLOAD_LIBDIR, file);

	if (!access(beside, R_OK))
		return beside;
	return access(configured, R_OK) ? NULL : configured;
}

char *find_installed(const char *file)
{
	char *found = look_for_installed(file);

	if (!found)
		refuse("cannot read %s/lib/%s: is it installed?", dirname(dirname(own_path())),
		       file);
	if (strchr(found, ':'))
		refuse("%s has a colon in its path, which a search path cannot hold", found);
	return found;
}

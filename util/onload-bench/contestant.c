#include "contestant.h"

#include <ctype.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "lib/site.h"
#include "support.h"
#include "util/common/program.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* Values may hold colons, so only one that comes before NAME= ends an item. Returns the next. */
static char *cut_item(char *text)
{
	for (char *colon = strchr(text, ':'); colon; colon = strchr(colon + 1, ':')) {
		if (isalpha((unsigned char)colon[1]) &&
		    colon[1 + strspn(colon + 1, NAME_LETTERS)] == '=') {
			*colon = '\0';
			return colon + 1;
		}
	}
	return NULL;
}

static const char *value_of(const char *item, const char *name)
{
	const size_t length = strlen(name);

	return !strncmp(item, name, length) && item[length] == '=' ? item + length + 1 : NULL;
}

static void take_hint(struct contestant *contestant, const char *item)
{
	if (!strcmp(item, "progress=auto"))
		contestant->progress = FI_PROGRESS_AUTO;
	else if (!strcmp(item, "progress=manual"))
		contestant->progress = FI_PROGRESS_MANUAL;
	else if (!strcmp(item, "threading=safe"))
		contestant->threading = FI_THREAD_SAFE;
	else if (!strcmp(item, "threading=domain"))
		contestant->threading = FI_THREAD_DOMAIN;
	else if (!strcmp(item, "endpoint=msg"))
		contestant->type = FI_EP_MSG;
	else if (!strcmp(item, "endpoint=rdm"))
		contestant->type = FI_EP_RDM;
	else if (!strcmp(item, "helpers=free"))
		contestant->free_helpers = true;
	else if (value_of(item, "domain"))
		contestant->domain = value_of(item, "domain");
	else if (value_of(item, "node"))
		contestant->node = value_of(item, "node");
	else if (value_of(item, "label"))
		contestant->label = value_of(item, "label");
	else
		errx(EXIT_USAGE,
		     "unknown hint '%s'; there are progress=auto|manual, threading=safe|domain, "
		     "endpoint=rdm|msg, helpers=free, domain=NAME, node=ADDRESS and label=TEXT",
		     item);
}

static void check_letters(const char *text)
{
	for (const char *letter = text; *letter; letter++)
		if (!isprint((unsigned char)*letter))
			errx(EXIT_USAGE, "a contestant must be written in printable ASCII");
}

void contestant_parse_command(struct contestant *contestant, const char *text)
{
	char *rest = copy_text(text + strspn(text, " "));

	check_letters(text);
	contestant->label = value_of(rest, "label") ? value_of(strsep(&rest, " "), "label") : text;
	contestant->command = rest;
	if (!rest || !rest[strspn(rest, " ")])
		errx(EXIT_USAGE,
		     "contestant '%s' is not [label=TEXT] COMMAND, such as 'mpirun -n 2'", text);
}

void contestant_parse(struct contestant *contestant, const char *text)
{
	check_letters(text);
	*contestant = (struct contestant){.label = text,
					  .provider = copy_text(text),
					  .type = FI_EP_RDM,
					  .progress = FI_PROGRESS_MANUAL,
					  .threading = FI_THREAD_DOMAIN};
	char *item = cut_item(contestant->provider);

	if (!*contestant->provider ||
	    contestant->provider[strspn(contestant->provider, NAME_LETTERS ";-")])
		errx(EXIT_USAGE, "contestant '%s' is not PROVIDER[:NAME=VALUE]...", text);
	while (item) {
		char *const next = cut_item(item);

		if (islower((unsigned char)*item))
			take_hint(contestant, item);
		else if (!strncmp(item, "LD_", 3))
			errx(EXIT_USAGE, "'%s' must be set for the whole run, not a contestant",
			     item);
		else if (contestant->setting_count < SETTINGS_MAX)
			contestant->settings[contestant->setting_count++] = item;
		else
			errx(EXIT_USAGE, "a contestant takes at most %d settings", SETTINGS_MAX);
		item = next;
	}
}

/*
 * Adds the plugin that was installed with this program, after any that libfabric finds by itself.
 */
static void add_own_plugin(void)
{
	char *plugin = look_for_installed("libfabric/libonload-fi.so");
	char *path = plugin ? lw_provider_path_with(dirname(plugin)) : NULL;

	if (path)
		setenv("FI_PROVIDER_PATH", path, 1);
	free(path);
}

void contestant_set_environment(const struct contestant *contestant)
{
	/* An inherited filter would hide the other contestants. */
	unsetenv("FI_PROVIDER");
	add_own_plugin();
	for (size_t i = 0; i < contestant->setting_count; i++)
		if (putenv(contestant->settings[i]))
			errx(EXIT_FAILURE, "out of memory");
}

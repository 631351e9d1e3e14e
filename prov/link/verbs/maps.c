#include "link/verbs/maps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool read_mapping(FILE *maps, struct ol_mapping *mapping)
{
	char line[128];
	char *rest;

	if (!fgets(line, sizeof(line), maps))
		return false;
	mapping->interval.start = strtoull(line, &rest, 16);
	mapping->interval.end = strtoull(rest + 1, &rest, 16);
	/* What is left is " rw-p offset device inode path". */
	mapping->anonymous = strlen(rest) > 4 && rest[4] == 'p' &&
			     (strstr(rest, " 00:00 0 ") || strstr(rest, " /anon_hugepage"));
	mapping->shared = strlen(rest) > 4 && rest[4] == 's';
	const char *device = strchr(rest, ':');
	mapping->inode = device ? strtoull(device + strcspn(device, " "), NULL, 10) : 0;
	mapping->of_device = strstr(rest, " /dev/infiniband/uverbs");
	while (!strchr(line, '\n') && fgets(line, sizeof(line), maps))
		;
	return true;
}

void ol_maps_walk(bool (*visit)(const struct ol_mapping *mapping, void *context), void *context)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	struct ol_mapping mapping;

	if (!maps)
		return;
	while (read_mapping(maps, &mapping) && visit(&mapping, context))
		;
	fclose(maps);
}

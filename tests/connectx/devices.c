/* The devices and the fabric between them, and the `connectx` command that changes both. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/connectx/adapter.h"

struct ol_list devices = {&devices, &devices};

#define SETTING_ENTRY(name, value) {#name, offsetof(struct device, set.name), value},
#define COUNTER_ENTRY(name) {#name, offsetof(struct device, count.name), 0},

static const struct field {
	const char *name;
	size_t offset;
	uint64_t initial;
} fields[] = {SETTINGS(SETTING_ENTRY) COUNTERS(COUNTER_ENTRY)};

static uint64_t *field_at(struct device *device, const struct field *field)
{
	return (void *)((char *)device + field->offset);
}

static uint64_t *find_field(struct device *device, const char *name)
{
	for (size_t i = 0; name && i < ol_count_of(fields); i++)
		if (!strcmp(fields[i].name, name))
			return field_at(device, &fields[i]);
	return NULL;
}

struct path path_of(const struct ib_uverbs_qp_dest *dest)
{
	struct path path = {.lid = dest->dlid,
			    .gid_index = dest->sgid_index,
			    .tclass = dest->traffic_class,
			    .global = dest->is_global};

	memcpy(path.gid.raw, dest->dgid, sizeof(path.gid.raw));
	return path;
}

static bool has_gid(const struct device *device, const union ibv_gid *gid)
{
	for (size_t i = 0; i < GIDS_MAX; i++)
		if (!memcmp(&device->gids[i], gid, sizeof(*gid)))
			return true;
	return false;
}

struct device *fabric_find(const struct device *from, const struct path *path)
{
	ol_list_for_each(node, &devices) {
		struct device *to = ol_container_of(node, struct device, node);

		if (to->set.fabric == from->set.fabric && to->set.roce == from->set.roce &&
		    (to->set.roce || to->set.lid == path->lid) &&
		    (path->global ? has_gid(to, &path->gid) : !to->set.grh))
			return to;
	}
	return NULL;
}

static bool passes(const struct device *device, uint64_t loss)
{
	return device->set.state == IBV_PORT_ACTIVE && !device->set.fatal &&
	       (!loss || (uint64_t)random() % 100 >= loss);
}

struct device *fabric_route(struct device *from, const struct path *path)
{
	struct device *to = fabric_find(from, path);

	return to && passes(from, from->set.loss_out) && passes(to, to->set.loss_in) ? to : NULL;
}

/* A list such as fe80::1/v1,::ffff:192.0.2.7 */
static bool parse_gids(struct device *device, char *list)
{
	memset(device->gids, 0, sizeof(device->gids));
	for (size_t i = 0; list; i++) {
		char *version = strsep(&list, ",");
		const char *address = strsep(&version, "/");

		if (i == GIDS_MAX || inet_pton(AF_INET6, address, &device->gids[i]) != 1 ||
		    (version && strcmp(version, "v1") != 0))
			return false;
		device->roce_v1[i] = version;
	}
	return true;
}

static bool parse_number(const char *text, uint64_t *number)
{
	char *end;

	*number = strtoull(text, &end, 0);
	return *text && !*end;
}

static bool parse_pkeys(struct device *device, char *list)
{
	memset(device->pkeys, 0, sizeof(device->pkeys));
	for (size_t i = 0; list; i++) {
		uint64_t key;

		if (i == PKEYS_MAX || !parse_number(strsep(&list, ","), &key))
			return false;
		device->pkeys[i] = (uint16_t)key;
	}
	return true;
}

/* NAME=VALUE, or NAME for NAME=1. */
static bool apply(struct device *device, char *value)
{
	const char *name = strsep(&value, "=");
	uint64_t *field = find_field(device, name);

	if (!strcmp(name, "up") || !strcmp(name, "down")) {
		device->set.state = *name == 'u' ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
		return !value;
	}
	if (value && !strcmp(name, "gids"))
		return parse_gids(device, value);
	if (value && !strcmp(name, "pkeys"))
		return parse_pkeys(device, value);
	return field && parse_number(value ?: "1", field);
}

/* As Linux does, a RoCE port lists each of its addresses once for each version. */
static void give_addresses(struct device *device)
{
	const unsigned number = device->number + 1;
	char gids[128];

	if (!device->set.roce && !device->set.lid)
		device->set.lid = number + 1;
	if (device->gids[0].global.interface_id)
		return;
	if (device->set.roce)
		snprintf(gids, sizeof(gids),
			 "fe80::%x/v1,fe80::%x,::ffff:c612:%x/v1,::ffff:c612:%x", number, number,
			 number, number);
	else
		snprintf(gids, sizeof(gids), "fe80::2:c903:0:%x", number);
	parse_gids(device, gids);
}

static void announce(const struct device *device, const struct device *before)
{
	if ((device->set.state == IBV_PORT_ACTIVE) != (before->set.state == IBV_PORT_ACTIVE))
		event_of_device(device, device->set.state == IBV_PORT_ACTIVE ? IBV_EVENT_PORT_ACTIVE
									     : IBV_EVENT_PORT_ERR);
	if (device->set.lid != before->set.lid)
		event_of_device(device, IBV_EVENT_LID_CHANGE);
	if (memcmp(device->gids, before->gids, sizeof(device->gids)) != 0)
		event_of_device(device, IBV_EVENT_GID_CHANGE);
	if (memcmp(device->pkeys, before->pkeys, sizeof(device->pkeys)) != 0)
		event_of_device(device, IBV_EVENT_PKEY_CHANGE);
	if (device->set.fatal && !before->set.fatal)
		event_of_device(device, IBV_EVENT_DEVICE_FATAL);
}

static struct device *add(const char *host, const char *name)
{
	static unsigned count;
	struct device *device = calloc(1, sizeof(*device));

	snprintf(device->host, sizeof(device->host), "%s", host);
	snprintf(device->name, sizeof(device->name), "%s", name);
	device->number = count++;
	for (size_t i = 0; i < ol_count_of(fields); i++)
		*field_at(device, &fields[i]) = fields[i].initial;
	device->pkeys[0] = 0xffff;
	ol_list_append(&devices, &device->node);
	return device;
}

/* The device itself is kept for the contexts that still name it. */
static void remove_device(struct device *device)
{
	event_of_device(device, IBV_EVENT_DEVICE_FATAL);
	device->removed = true;
	ol_list_remove(&device->node);
	sysfs_withdraw(device);
	ol_list_for_each(node, &contexts)
		if (ol_container_of(node, struct context, node)->device == device)
			context_clear(ol_container_of(node, struct context, node));
}

static struct device *find(const char *host, const char *name)
{
	ol_list_for_each(node, &devices) {
		struct device *device = ol_container_of(node, struct device, node);

		if (!strcmp(device->host, host) && !strcmp(device->name, name))
			return device;
	}
	return NULL;
}

#define ANSWER(outcome, ...) (snprintf(answer, size, __VA_ARGS__), outcome)

static bool change(struct device *device, char **words, char *answer, size_t size)
{
	const struct device before = *device;

	for (char *word; (word = strtok_r(NULL, " ", words));) {
		snprintf(answer, size, "\"%s\" is no setting; see docs/connectx.md", word);
		if (!apply(device, word)) {
			*device = before;
			return false;
		}
	}
	give_addresses(device);
	sysfs_publish(device);
	announce(device, &before);
	return ANSWER(true, "%s", "");
}

bool devices_control(char *line, char *answer, size_t size)
{
	char *words;
	const char *verb = strtok_r(line, " ", &words) ?: "";
	char *name = strtok_r(NULL, " ", &words);

	if (!strcmp(verb, "clear")) {
		ol_list_for_each_safe(node, &devices)
			remove_device(ol_container_of(node, struct device, node));
		return true;
	}
	if (!name)
		return ANSWER(false, "give add, set, get or remove with [HOST/]DEVICE, or clear");
	const char *host = strchr(name, '/') ? strsep(&name, "/") : CX_DEFAULT_HOST;
	struct device *device = find(host, name);

	if (!strcmp(verb, "add"))
		return device ? ANSWER(false, "%s exists", name)
			      : change(add(host, name), &words, answer, size);
	if (!device)
		return ANSWER(false, "host %s has no device %s", host, name);
	if (!strcmp(verb, "set"))
		return change(device, &words, answer, size);
	if (!strcmp(verb, "remove")) {
		remove_device(device);
		return true;
	}
	const uint64_t *field = find_field(device, strtok_r(NULL, " ", &words));
	if (strcmp(verb, "get") != 0 || !field)
		return ANSWER(false, "no such command, setting or counter; see docs/connectx.md");
	return ANSWER(true, "%" PRIu64, *field);
}

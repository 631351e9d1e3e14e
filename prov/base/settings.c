#include "base/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/parse.h"

#define VALUE_MAX 4096

const char *const ol_link_names[OL_LINK_KINDS] = {"shm", "rc", "ud", "udp"};

static const struct ol_settings defaults = {
	.links = {OL_LINK_SHM, OL_LINK_RC, OL_LINK_UD, OL_LINK_UDP},
	.link_count = OL_LINK_KINDS,
	.engine = true,
	.device_port = OL_UNSET,
	.gid_index = OL_UNSET,
	.service_level = OL_UNSET,
	.pkey = OL_UNSET,
	.traffic_class = OL_UNSET,
	.peer_timeout = 30 * OL_SECOND,
	.unexpected_bytes = 64 * OL_MIB,
	.unexpected_count = 1000000,
	.queue_pairs = 1024,
	.pin_cache_bytes = 4096 * OL_MIB,
	.revoke_keys = true,
};

bool ol_settings_allow(const struct ol_settings *settings, enum ol_link_kind link)
{
	for (unsigned i = 0; i < settings->link_count; i++)
		if (settings->links[i] == link)
			return true;
	return false;
}

static bool copy_text(char *to, size_t size, const char *text)
{
	return *text && (size_t)snprintf(to, size, "%s", text) < size;
}

static bool parse_int(const char *text, int min, int max, int *value)
{
	uint64_t number;

	if (!ol_parse_number(text, (uint64_t)max, &number) || number < (uint64_t)min)
		return false;
	*value = (int)number;
	return true;
}

/* Each reader gets its value trimmed, not empty, and its own to cut up. */

static bool read_links(struct ol_settings *settings, char *text)
{
	settings->link_count = 0;
	settings->links_given = true;
	while (text) {
		const char *name = ol_trim(strsep(&text, ","));
		enum ol_link_kind link = 0;

		while (link < OL_LINK_KINDS && strcasecmp(name, ol_link_names[link]) != 0)
			link++;
		if (link == OL_LINK_KINDS || ol_settings_allow(settings, link))
			return false;
		settings->links[settings->link_count++] = link;
	}
	return true;
}

static bool read_progress(struct ol_settings *settings, char *text)
{
	settings->engine = !strcasecmp(text, "onload");
	return settings->engine || !strcasecmp(text, "caller");
}

static bool read_cores(struct ol_settings *settings, char *text)
{
	return ol_parse_cpus(text, &settings->cores);
}

static bool read_pipeline(struct ol_settings *settings, char *text)
{
	return copy_text(settings->pipeline, sizeof(settings->pipeline), text);
}

static bool read_iface(struct ol_settings *settings, char *text)
{
	return copy_text(settings->iface, sizeof(settings->iface), text);
}

static bool read_ports(struct ol_settings *settings, char *text)
{
	uint64_t low;
	uint64_t high;

	if (!ol_parse_range(text, UINT16_MAX, &low, &high) || !low)
		return false;
	settings->port_low = (uint16_t)low;
	settings->port_high = (uint16_t)high;
	return true;
}

static bool read_device(struct ol_settings *settings, char *text)
{
	const char *name = ol_trim(strsep(&text, ":"));
	const char *port = strsep(&text, ":");

	return copy_text(settings->device, sizeof(settings->device), name) &&
	       (!port || parse_int(port, 1, UINT8_MAX, &settings->device_port)) &&
	       (!text || parse_int(text, 0, UINT8_MAX, &settings->gid_index));
}

static bool read_service_level(struct ol_settings *settings, char *text)
{
	return parse_int(text, 0, 15, &settings->service_level);
}

static bool read_pkey(struct ol_settings *settings, char *text)
{
	return parse_int(text, 1, UINT16_MAX, &settings->pkey) && (settings->pkey & 0x7fff);
}

static bool read_traffic_class(struct ol_settings *settings, char *text)
{
	return parse_int(text, 0, UINT8_MAX, &settings->traffic_class);
}

static bool read_peer_timeout(struct ol_settings *settings, char *text)
{
	return ol_parse_duration(text, &settings->peer_timeout) &&
	       settings->peer_timeout >= 100 * OL_MS;
}

static bool read_unexpected_bytes(struct ol_settings *settings, char *text)
{
	return ol_parse_size(text, &settings->unexpected_bytes);
}

static bool read_unexpected_count(struct ol_settings *settings, char *text)
{
	return ol_parse_number(text, UINT32_MAX, &settings->unexpected_count) &&
	       settings->unexpected_count;
}

static bool read_queue_pairs(struct ol_settings *settings, char *text)
{
	return ol_parse_number(text, UINT32_MAX, &settings->queue_pairs);
}

static bool read_pin_cache(struct ol_settings *settings, char *text)
{
	return ol_parse_size(text, &settings->pin_cache_bytes);
}

static bool read_revoke_keys(struct ol_settings *settings, char *text)
{
	return ol_parse_bool(text, &settings->revoke_keys);
}

static bool read_report(struct ol_settings *settings, char *text)
{
	return ol_parse_bool(text, &settings->report);
}

static const struct setting {
	const char *name;
	bool (*read)(struct ol_settings *settings, char *text);
	const char *meaning;
	const char *form;
	const char *unset;
} table[] = {
	{"links", read_links, "Allowed links, best first",
	 "a list of shm, rc, ud and udp, with commas and no repeats", "all that work"},
	{"progress", read_progress,
	 "Whether an engine thread takes over when the application leaves", "onload or caller",
	 "onload"},
	{"cores", read_cores, "Dedicated onload cores", "a CPU list such as 0-3,8", "none"},
	{"pipeline", read_pipeline, "Protocol stages",
	 "an assembly's name or a list of stages, of at most 255 characters", "derived"},
	{"iface", read_iface, "IP interface", "a name or a subnet such as 10.1.0.0/16",
	 "the best one that is up"},
	{"ports", read_ports, "UDP ports", "a range such as 7000-7999, within 1-65535", "any"},
	{"device", read_device, "RDMA device", "device[:port[:gid]], such as mlx5_0:1:3",
	 "the nearest active port"},
	{"sl", read_service_level, "InfiniBand service level", "a number from 0 to 15", "0"},
	{"pkey", read_pkey, "InfiniBand partition key", "a 16-bit key such as 0x8001",
	 "the port's first"},
	{"tclass", read_traffic_class, "RoCE traffic class", "a number from 0 to 255", "0"},
	{"peer_timeout", read_peer_timeout, "Silence after which a peer is declared dead",
	 "seconds, at least 0.1", "30"},
	{"unexpected_bytes", read_unexpected_bytes,
	 "Payload that an endpoint keeps for messages with no receive yet",
	 "a size such as 4096, 64k or 1 GiB", "64 MiB"},
	{"unexpected_count", read_unexpected_count,
	 "Messages with no receive yet past which senders are held back", "a number above 0",
	 "1000000"},
	{"queue_pairs", read_queue_pairs, "Queue pairs of an endpoint past which peers use ud",
	 "a number", "1024"},
	{"pin_cache", read_pin_cache, "Memory that stays registered after use; 0 for none",
	 "a size such as 0, 256m or 1 GiB", "4 GiB"},
	{"revoke_keys", read_revoke_keys,
	 "End a peer's RDMA access to a buffer before its operation completes", "yes or no", "yes"},
	{"report", read_report, "Print messages and bytes per link at exit", "yes or no", "no"},
};

void ol_settings_define(void)
{
	/* All are strings, because libfabric parses numbers without checking them. */
	for (size_t i = 0; i < ol_count_of(table); i++)
		fi_param_define(&ol_provider, table[i].name, FI_PARAM_STRING,
				"%s: %s (default: %s)", table[i].meaning, table[i].form,
				table[i].unset);
}

int ol_settings_read(struct ol_settings *settings, struct ol_reason *reason)
{
	*settings = defaults;
	for (size_t i = 0; i < ol_count_of(table); i++) {
		char variable[64];
		char copy[VALUE_MAX];

		snprintf(variable, sizeof(variable), "FI_ONLOAD_%s", table[i].name);
		for (char *letter = variable; *letter; letter++)
			if (*letter >= 'a' && *letter <= 'z')
				*letter += 'A' - 'a';
		/* Not fi_param_get, so that programs which link the provider read them too. */
		const char *value = getenv(variable);
		if (!value || !*value)
			continue;
		char *text = copy_text(copy, sizeof(copy), value) ? ol_trim(copy) : NULL;
		if (!text || (*text && !table[i].read(settings, text)))
			return ol_explain(reason, FI_EINVAL, "%s=\"%.64s\" is not valid: give %s",
					  variable, value, table[i].form);
	}
	return 0;
}

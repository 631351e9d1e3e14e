#include "base/settings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/parse.h"

#define VALUE_MAX 4096
#define PREFIX "FI_ONLOAD_"
#define NAME_MAX_BYTES 64

const char *const ol_link_names[OL_LINK_KINDS] = {"shm", "rc", "ud", "udp", "tcp"};

static const struct ol_settings defaults = {
	.links = {OL_LINK_SHM, OL_LINK_RC, OL_LINK_UD, OL_LINK_UDP, OL_LINK_TCP},
	.link_count = OL_LINK_KINDS,
	.engine = true,
	.service_level = OL_UNSET,
	.pkey = OL_UNSET,
	.traffic_class = OL_UNSET,
	.peer_timeout = 900 * OL_SECOND,
	.unexpected_bytes = 64 * OL_MIB,
	.unexpected_count = 1000000,
	.queue_pairs = SIZE_MAX,
	.mr_cache_bytes = 4096 * OL_MIB,
	.revoke_keys = true,
	.direct = true,
	.relaxed_ordering = true,
	.odp = true,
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
	while (text)
		if (settings->iface_count == OL_RAILS_MAX ||
		    !copy_text(settings->ifaces[settings->iface_count++], sizeof(*settings->ifaces),
			       ol_trim(strsep(&text, ","))))
			return false;
	return true;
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

static bool read_device_choice(struct ol_device_choice *choice, char *text)
{
	const char *name = ol_trim(strsep(&text, ":"));
	const char *port = strsep(&text, ":");

	choice->port = choice->gid_index = OL_UNSET;
	return copy_text(choice->name, sizeof(choice->name), name) &&
	       (!port || parse_int(port, 1, UINT8_MAX, &choice->port)) &&
	       (!text || parse_int(text, 0, UINT8_MAX, &choice->gid_index));
}

static bool read_device(struct ol_settings *settings, char *text)
{
	while (text)
		if (settings->device_count == OL_RAILS_MAX ||
		    !read_device_choice(&settings->devices[settings->device_count++],
					strsep(&text, ",")))
			return false;
	return true;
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
	return ol_parse_size(text, &settings->mr_cache_bytes);
}

static bool read_revoke_keys(struct ol_settings *settings, char *text)
{
	return ol_parse_bool(text, &settings->revoke_keys);
}

static bool read_direct(struct ol_settings *settings, char *text)
{
	return ol_parse_bool(text, &settings->direct);
}

static bool read_odp(struct ol_settings *settings, char *text)
{
	return ol_parse_bool(text, &settings->odp);
}

static bool read_relaxed_ordering(struct ol_settings *settings, char *text)
{
	return ol_parse_bool(text, &settings->relaxed_ordering);
}

static bool read_list_adapters(struct ol_settings *settings, char *text)
{
	return ol_parse_bool(text, &settings->list_adapters);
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
	 "a list of shm, rc, ud, udp and tcp, with commas and no repeats", "all that work"},
	{"progress", read_progress,
	 "Whether an engine thread takes over when the application leaves", "onload or caller",
	 "onload"},
	{"cores", read_cores, "Dedicated onload cores", "a CPU list such as 0-3,8", "none"},
	{"pipeline", read_pipeline, "Protocol stages",
	 "an assembly's name or a list of stages, of at most 255 characters", "derived"},
	{"iface", read_iface, "IP interfaces",
	 "up to 4 names or subnets such as 10.1.0.0/16, with commas",
	 "the best one that is up, and its equals"},
	{"ports", read_ports, "UDP and TCP ports", "a range such as 7000-7999, within 1-65535",
	 "any"},
	{"device", read_device, "RDMA ports",
	 "up to 4 of device[:port[:gid]], such as mlx5_0:1:3, with commas",
	 "the fastest active ports nearby"},
	{"sl", read_service_level, "InfiniBand service level", "a number from 0 to 15", "0"},
	{"pkey", read_pkey, "InfiniBand partition key", "a 16-bit key such as 0x8001",
	 "the port's first with full membership"},
	{"tclass", read_traffic_class, "RoCE traffic class", "a number from 0 to 255",
	 "the port's own, or 106 on RoCE v2"},
	{"peer_timeout", read_peer_timeout, "How long a peer may be silent on every path",
	 "seconds, at least 0.1", "900"},
	{"unexpected_bytes", read_unexpected_bytes,
	 "Payload that an endpoint keeps for messages with no receive yet",
	 "a size such as 4096, 64k or 1 GiB", "64 MiB"},
	{"unexpected_count", read_unexpected_count,
	 "Messages with no receive yet past which senders are held back", "a number above 0",
	 "1000000"},
	{"queue_pairs", read_queue_pairs, "Queue pairs of an endpoint past which peers use ud",
	 "a number", "a share of 16384 for the host's ranks, at most 1024"},
	{"pin_cache", read_pin_cache, "Memory that stays registered after use; 0 for none",
	 "a size such as 0, 256m or 1 GiB", "4 GiB"},
	{"revoke_keys", read_revoke_keys,
	 "End a peer's RDMA access to a buffer before its operation completes", "yes or no", "yes"},
	{"direct", read_direct, "Post and poll on mlx5 adapters without their driver", "yes or no",
	 "yes"},
	{"relaxed_ordering", read_relaxed_ordering,
	 "Register transfer buffers with PCIe relaxed ordering", "yes or no", "yes"},
	{"odp", read_odp,
	 "Let the adapter serve regions with the caller's keys, by on-demand paging", "yes or no",
	 "yes"},
	{"list_adapters", read_list_adapters,
	 "Show MPIs a domain for each adapter, as other callers are shown", "yes or no", "no"},
	{"report", read_report, "Print messages and bytes per link at exit", "yes or no", "no"},
};

/* All are strings, because libfabric parses numbers without checking them. */
static int define(const struct setting *setting)
{
	return fi_param_define(&ol_provider, setting->name, FI_PARAM_STRING, "%s: %s (default: %s)",
			       setting->meaning, setting->form, setting->unset);
}

void ol_settings_define(void)
{
	for (size_t i = 0; i < ol_count_of(table); i++)
		define(&table[i]);
}

/* NULL if it is not set. A program that links the provider has not defined it yet. */
static int look_up(const struct setting *setting, char **value)
{
	*value = NULL;
	if (fi_param_get_str(&ol_provider, setting->name, value) != -FI_ENOENT)
		return 0;
	const int error = define(setting);

	if (!error)
		fi_param_get_str(&ol_provider, setting->name, value);
	return error;
}

struct variable {
	char name[NAME_MAX_BYTES];
};

static struct variable variable_of(const char *setting)
{
	struct variable variable;

	snprintf(variable.name, sizeof(variable.name), PREFIX "%s", setting);
	for (char *letter = variable.name; *letter; letter++)
		if (*letter >= 'a' && *letter <= 'z')
			*letter += 'A' - 'a';
	return variable;
}

int ol_settings_read(struct ol_settings *settings, struct ol_reason *reason)
{
	*settings = defaults;
	for (size_t i = 0; i < ol_count_of(table); i++) {
		char copy[VALUE_MAX];
		char *value;

		if (look_up(&table[i], &value))
			return ol_explain_system(reason, ENOMEM, "read the settings");
		if (!value || !*value)
			continue;
		char *text = copy_text(copy, sizeof(copy), value) ? ol_trim(copy) : NULL;
		if (!text || (*text && !table[i].read(settings, text)))
			return ol_explain(reason, FI_EINVAL, "%s=\"%.64s\" is not valid: give %s",
					  variable_of(table[i].name).name, value, table[i].form);
	}
	return 0;
}

/* The Levenshtein distance. */
static size_t distance(const char *from, const char *to)
{
	const size_t length = strlen(to);
	size_t row[NAME_MAX_BYTES];

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (; *from; from++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			const size_t replaced = diagonal + (*from != to[j - 1]);

			diagonal = row[j];
			row[j] = ol_min(replaced, ol_min(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

/*
 * The real variable nearest to `name`. One that contains it, as PEER_TIMEOUT does TIMEOUT, always
 * wins.
 */
static struct variable nearest_variable(const char *name)
{
	const struct variable given = variable_of(name + strlen(PREFIX));
	const char *part = given.name + strlen(PREFIX);
	struct variable nearest = {0};
	size_t least = SIZE_MAX;

	for (size_t i = 0; i <= ol_count_of(table); i++) {
		/* The key is no parameter, because libfabric prints those. */
		const struct variable real =
			variable_of(i < ol_count_of(table) ? table[i].name : "job_key");
		const bool is_part = strlen(part) > 2 && strstr(real.name + strlen(PREFIX), part);
		const size_t edits =
			ol_min(distance(given.name, real.name), is_part ? 1 : SIZE_MAX);

		if (edits < least) {
			least = edits;
			nearest = real;
		}
	}
	return nearest;
}

void ol_settings_check_names(void)
{
	for (char **entry = environ; entry && *entry; entry++) {
		char name[NAME_MAX_BYTES];

		if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) != 0)
			continue;
		/* Only the name is printed: the value may be a key. */
		snprintf(name, sizeof(name), "%.*s", (int)strcspn(*entry, "="), *entry);
		const struct variable nearest = nearest_variable(name);

		if (strcmp(name, nearest.name) != 0)
			ol_alert("%s is not a setting, and is ignored; the nearest is %s", name,
				 nearest.name);
	}
}

bool ol_settings_require(const struct ol_settings *settings, enum ol_link_kind link)
{
	return (settings->links_given && ol_settings_allow(settings, link)) ||
	       (link == OL_LINK_UDP && (settings->iface_count || settings->port_low));
}

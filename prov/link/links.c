#include "link/links.h"

#include "link/shm/shm.h"
#include "link/tcp/tcp.h"
#include "link/udp/udp.h"

#define PORT_TRIES 32

typedef int open_function(struct ol_link_host *host, const struct ol_link_resources *resources,
			  struct ol_links *links);

/* Returns the error of a link that did not open, or 0 if the endpoint can do without it. */
static int tolerate(const struct ol_settings *settings, enum ol_link_kind kind, int error)
{
	if (!error || ol_ran_out(-error) || ol_settings_require(settings, kind))
		return error;
	if (ol_settings_allow(settings, kind))
		ol_alert("going on without the %s link: %s; see onload-info", ol_link_names[kind],
			 fi_strerror(-error));
	return 0;
}

static int open_ip(struct ol_link_host *host, const struct ol_link_resources *resources,
		   struct ol_links *links);

static int open_shm(struct ol_link_host *host, const struct ol_link_resources *resources,
		    struct ol_links *links)
{
	if (!ol_settings_allow(host->settings, OL_LINK_SHM))
		return 0;
	return tolerate(host->settings, OL_LINK_SHM, ol_shm_open(host, links->of[OL_LINK_SHM]));
}

static int open_device(struct ol_link_host *host, struct ol_device *device, unsigned rail,
		       struct ol_links *links)
{
	struct ol_reason reason;
	const int error = ol_verbs_open(host, device, &links->of[OL_LINK_UD][rail],
					&links->of[OL_LINK_RC][rail], &reason);

	if (error)
		ol_alert("an endpoint cannot use %s: %s", ol_device_features(device).name,
			 reason.text);
	return error;
}

static int open_verbs(struct ol_link_host *host, const struct ol_link_resources *resources,
		      struct ol_links *links)
{
	if (!resources->devices[0])
		return 0;
	const int error = open_device(host, resources->devices[0], 0, links);

	for (unsigned rail = 1; !error && rail < OL_RAILS_MAX && resources->devices[rail]; rail++)
		open_device(host, resources->devices[rail], rail, links);
	return host->settings->links_given ? error : 0;
}

/* In the order of opening. IP is first, since a server's shm socket is named after its port. */
static const struct entry {
	enum ol_link_kind kind;
	bool uses_device;
	open_function *open; /* NULL: one before it opens both */
	int (*open_at)(struct ol_link_host *host, union ol_sockaddr *address, unsigned rail,
		       struct ol_link **link); /* of a link over IP */
	struct ol_link_attr attr;
} table[OL_LINK_KINDS] = {
	/* Each batch ends with a system call that is partly empty, so these take longer ones. */
	{OL_LINK_UDP, .open = open_ip, .open_at = ol_udp_open,
	 .attr = {.by_ip = true,
		  .cm_kind = OL_LINK_UDP,
		  .window_log = 20,
		  .data_batch = 240 * OL_KIB}},
	{OL_LINK_TCP, .open_at = ol_tcp_open,
	 .attr = {.by_ip = true,
		  .destroys_with_baton = true,
		  .cm_kind = OL_LINK_TCP,
		  .window_log = 20,
		  .data_batch = 240 * OL_KIB}},
	{OL_LINK_SHM, .open = open_shm,
	 .attr = {.local = true,
		  .detects_death = true,
		  .cm_kind = OL_LINK_SHM,
		  .window_log = 19,
		  .fragments_max = OL_FRAGMENTS_MAX,
		  .data_batch = 64 * OL_KIB}},
	{OL_LINK_UD, .uses_device = true, .open = open_verbs,
	 .attr = {.needs_poll_for_room = true,
		  .cm_kind = OL_LINK_UD,
		  .window_log = 20,
		  .data_batch = 64 * OL_KIB}},
	{OL_LINK_RC, .uses_device = true,
	 .attr = {.detects_death = true,
		  .needs_poll_for_room = true,
		  .cm_kind = OL_LINK_UD,
		  .window_log = 20,
		  .fragments_max = OL_FRAGMENTS_MAX,
		  .data_batch = 64 * OL_KIB}},
};

static void close_rail(struct ol_links *links, unsigned rail, bool only_device)
{
	for (size_t i = OL_LINK_KINDS; i--;) {
		struct ol_link **link = &links->of[table[i].kind][rail];

		if (*link && (table[i].uses_device || !only_device)) {
			(*link)->ops->close(*link);
			*link = NULL;
		}
	}
}

/*
 * Opens the links of one IP rail. The first opens even where it may carry no data, because it also
 * carries handshakes. Unless the port is `final`, one that is taken fails them all.
 */
static int open_ip_rail(struct ol_link_host *host, union ol_sockaddr *address, unsigned rail,
			bool final, struct ol_links *links)
{
	for (const struct entry *entry = table; entry->open_at; entry++) {
		const int error =
			entry == table || ol_settings_allow(host->settings, entry->kind)
				? entry->open_at(host, address, rail, &links->of[entry->kind][rail])
				: 0;

		if (error &&
		    (entry == table || (error == -FI_EADDRINUSE && !final) || ol_ran_out(-error) ||
		     ol_settings_require(host->settings, entry->kind)))
			return error;
		if (error)
			ol_warn("going on without the %s link: %s", ol_link_names[entry->kind],
				fi_strerror(-error));
	}
	return 0;
}

/* A name has one port, so all links on all rails must get the same. */
static int open_ip_rails(struct ol_link_host *host, const struct ol_iface *ifaces, unsigned count,
			 bool final, struct ol_links *links)
{
	union ol_sockaddr first = ifaces->address;
	int error = open_ip_rail(host, &first, 0, final, links);

	for (unsigned i = 1, rail = 1; !error && i < count; i++) {
		union ol_sockaddr address = ifaces[i].address;

		address.in.sin_port = first.in.sin_port;
		if (open_ip_rail(host, &address, rail, final, links) == -FI_EADDRINUSE && !final)
			error = -FI_EADDRINUSE;
		if (links->of[table->kind][rail])
			host->rails.spare |= ifaces[i].spare ? ol_rail_bit(OL_RAIL_IP, rail) : 0;
		rail += links->of[table->kind][rail] != NULL;
	}
	return error;
}

static int open_ip(struct ol_link_host *host, const struct ol_link_resources *resources,
		   struct ol_links *links)
{
	const struct ol_name unopened = host->name;
	struct ol_iface ifaces[OL_RAILS_MAX] = {{.address = *resources->address}};
	const bool is_fixed = resources->address->in.sin_port;
	/* A server listens only where its application has put it. */
	const bool is_server = host->name.flags & OL_NAME_SERVER;
	int error = -FI_EADDRINUSE;

	if (resources->address->any.sa_family == AF_UNSPEC)
		return 0;
	const unsigned count =
		is_server || is_fixed ? 1 : ol_iface_choose_rails(host->settings, ifaces);

	for (unsigned left = is_fixed ? 1 : PORT_TRIES; left-- && error == -FI_EADDRINUSE;) {
		error = open_ip_rails(host, ifaces, count, !left, links);
		if (!error)
			return 0;
		/* If not even the first link has opened, no port is left. */
		if (!links->of[table->kind][0])
			left = 0;
		ol_links_close(links);
		host->name = unopened;
		host->rails = (struct ol_rails){0};
	}
	if (error == -FI_EADDRINUSE && is_fixed)
		ol_alert("cannot bind port %u, which is in use; choose another",
			 ntohs(resources->address->in.sin_port));
	return is_server ? error : tolerate(host->settings, table->kind, error);
}

/* Gives the open links what the table says of them. False if there is none. */
static bool describe(struct ol_links *links)
{
	bool any = false;

	for (const struct entry *entry = table; entry < table + OL_LINK_KINDS; entry++) {
		for (unsigned rail = 0; rail < OL_RAILS_MAX; rail++) {
			struct ol_link *link = links->of[entry->kind][rail];

			if (!link)
				continue;
			link->attr = entry->attr;
			link->rail = (uint8_t)rail;
			link->cm_link = links->of[entry->attr.cm_kind][rail];
			any = true;
		}
	}
	return any;
}

int ol_links_open(struct ol_link_host *host, const struct ol_link_resources *resources,
		  struct ol_links *links)
{
	for (const struct entry *entry = table; entry < table + OL_LINK_KINDS; entry++) {
		const int error = entry->open ? entry->open(host, resources, links) : 0;

		if (error)
			return error;
	}
	return describe(links) ? 0 : ol_fail(FI_ENETDOWN, "no link can be opened");
}

void ol_links_close(struct ol_links *links)
{
	for (unsigned rail = OL_RAILS_MAX; rail--;)
		close_rail(links, rail, false);
}

void ol_links_close_local(struct ol_link_host *host, struct ol_links *links)
{
	struct ol_link **link = links->of[OL_LINK_SHM];

	if (*link)
		(*link)->ops->close(*link);
	*link = NULL;
	host->name.flags &= ~OL_NAME_SHM;
}

void ol_links_close_device(struct ol_links *links, unsigned rail)
{
	close_rail(links, rail, true);
}

void ol_links_open_device(struct ol_link_host *host, struct ol_device *device, unsigned rail,
			  struct ol_links *links)
{
	open_device(host, device, rail, links);
	describe(links);
}

const struct ol_link_attr *ol_link_attr_of(enum ol_link_kind kind)
{
	const struct entry *entry = table;

	while (entry->kind != kind)
		entry++;
	return &entry->attr;
}

static bool allows_any(const struct ol_settings *settings, bool using_device)
{
	for (const struct entry *entry = table; entry < table + OL_LINK_KINDS; entry++)
		if (entry->uses_device == using_device && ol_settings_allow(settings, entry->kind))
			return true;
	return false;
}

bool ol_links_want_device(const struct ol_settings *settings)
{
	return allows_any(settings, true);
}

bool ol_links_need_device(const struct ol_settings *settings)
{
	return (settings->device_count && allows_any(settings, true)) ||
	       !allows_any(settings, false);
}

int ol_links_probe_device(const struct ol_settings *settings, struct ol_adapters *adapters,
			  struct ol_reason *reason)
{
	adapters->count = 0;
	return ol_links_want_device(settings)
		       ? ol_device_probe(settings, adapters, reason)
		       : ol_explain(reason, FI_ENODEV, "FI_ONLOAD_LINKS leaves out rc and ud");
}

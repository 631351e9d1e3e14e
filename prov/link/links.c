#include "link/links.h"

#include "link/shm/shm.h"
#include "link/udp/udp.h"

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

/* udp opens even where it may carry no data, because it also carries handshakes. */
static int open_udp(struct ol_link_host *host, const struct ol_link_resources *resources,
		    struct ol_links *links)
{
	struct ol_link **rails = links->of[OL_LINK_UDP];
	struct ol_iface others[OL_RAILS_MAX - 1];

	if (resources->address->any.sa_family == AF_UNSPEC)
		return 0;
	const int error = ol_udp_open(host, resources->address, 0, &rails[0]);

	/* A server listens only where its application has put it. */
	if (host->name.flags & OL_NAME_SERVER)
		return error;
	if (error)
		return tolerate(host->settings, OL_LINK_UDP, error);
	const unsigned count = ol_iface_choose_others(host->settings, resources->address, others);

	for (unsigned i = 0; i < count; i++)
		ol_udp_open(host, &others[i].address, i + 1, &rails[i + 1]);
	return 0;
}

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

/* In the order of opening. udp is first, since a server's shm socket is named after its port. */
static const struct entry {
	enum ol_link_kind kind;
	enum ol_link_kind cm_kind; /* the link that carries its handshakes */
	bool uses_device;
	open_function *open; /* NULL: the one before it opens both */
	struct ol_link_attr attr;
} table[OL_LINK_KINDS] = {
	/* Each batch ends with a system call that is partly empty, so udp takes longer ones. */
	{OL_LINK_UDP,
	 OL_LINK_UDP,
	 false,
	 open_udp,
	 {.by_ip = true, .window_log = 20, .data_batch = 240 * OL_KIB}},
	{OL_LINK_SHM,
	 OL_LINK_SHM,
	 false,
	 open_shm,
	 {.local = true, .detects_death = true, .window_log = 19, .data_batch = 64 * OL_KIB}},
	{OL_LINK_UD,
	 OL_LINK_UD,
	 true,
	 open_verbs,
	 {.needs_poll_for_room = true, .window_log = 20, .data_batch = 64 * OL_KIB}},
	{OL_LINK_RC,
	 OL_LINK_UD,
	 true,
	 NULL,
	 {.detects_death = true,
	  .needs_poll_for_room = true,
	  .window_log = 20,
	  .fragments_max = OL_FRAGMENTS_MAX,
	  .data_batch = 64 * OL_KIB}},
};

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
			link->cm_link = links->of[entry->cm_kind][rail];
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

void ol_links_close(struct ol_links *links)
{
	for (unsigned rail = OL_RAILS_MAX; rail--;)
		close_rail(links, rail, false);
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

int ol_links_probe_device(const struct ol_settings *settings, struct ol_reason *reason)
{
	return ol_links_want_device(settings)
		       ? ol_device_probe(settings, reason)
		       : ol_explain(reason, FI_ENODEV, "FI_ONLOAD_LINKS leaves out rc and ud");
}

#include "link/links.h"

#include "link/shm/shm.h"
#include "link/udp/udp.h"

typedef int open_function(struct ol_link_host *host, const struct ol_link_resources *resources,
			  struct ol_link **links);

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
		    struct ol_link **links)
{
	if (resources->address->any.sa_family == AF_UNSPEC)
		return 0;
	const int error = ol_udp_open(host, resources->address, &links[OL_LINK_UDP]);

	return host->name.flags & OL_NAME_SERVER ? error
						 : tolerate(host->settings, OL_LINK_UDP, error);
}

static int open_shm(struct ol_link_host *host, const struct ol_link_resources *resources,
		    struct ol_link **links)
{
	if (!ol_settings_allow(host->settings, OL_LINK_SHM))
		return 0;
	return tolerate(host->settings, OL_LINK_SHM, ol_shm_open(host, &links[OL_LINK_SHM]));
}

static int open_verbs(struct ol_link_host *host, const struct ol_link_resources *resources,
		      struct ol_link **links)
{
	struct ol_reason reason;

	if (!resources->device)
		return 0;
	const int error = ol_verbs_open(host, resources->device, &links[OL_LINK_UD],
					&links[OL_LINK_RC], &reason);

	if (error)
		ol_alert("an endpoint cannot use the RDMA device: %s", reason.text);
	return host->settings->links_given ? error : 0;
}

/* In the order of opening. udp is first, since a server's shm socket is named after its port. */
static const struct entry {
	enum ol_link_kind kind;
	bool uses_device;
	open_function *open; /* NULL: the one before it opens both */
	struct ol_link_attr attr;
} table[OL_LINK_KINDS] = {
	/* Each batch ends with a system call that is partly empty, so udp takes longer ones. */
	{OL_LINK_UDP,
	 false,
	 open_udp,
	 {.by_ip = true, .window_log = 20, .data_batch = 240 * OL_KIB}},
	{OL_LINK_SHM,
	 false,
	 open_shm,
	 {.local = true, .detects_death = true, .window_log = 19, .data_batch = 64 * OL_KIB}},
	{OL_LINK_UD,
	 true,
	 open_verbs,
	 {.needs_poll_for_room = true, .window_log = 20, .data_batch = 64 * OL_KIB}},
	{OL_LINK_RC,
	 true,
	 NULL,
	 {.detects_death = true,
	  .needs_poll_for_room = true,
	  .window_log = 20,
	  .fragments_max = 64 * OL_KIB,
	  .data_batch = 64 * OL_KIB}},
};

int ol_links_open(struct ol_link_host *host, const struct ol_link_resources *resources,
		  struct ol_link *links[OL_LINK_KINDS])
{
	bool any = false;

	for (const struct entry *entry = table; entry < table + OL_LINK_KINDS; entry++) {
		const int error = entry->open ? entry->open(host, resources, links) : 0;

		if (error)
			return error;
		if (links[entry->kind]) {
			links[entry->kind]->attr = entry->attr;
			any = true;
		}
	}
	return any ? 0 : ol_fail(FI_ENETDOWN, "no link can be opened");
}

void ol_links_close(struct ol_link *const links[OL_LINK_KINDS])
{
	for (size_t i = OL_LINK_KINDS; i--;)
		if (links[table[i].kind])
			links[table[i].kind]->ops->close(links[table[i].kind]);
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
	return (settings->device[0] && allows_any(settings, true)) || !allows_any(settings, false);
}

int ol_links_probe_device(const struct ol_settings *settings, struct ol_reason *reason)
{
	return ol_links_want_device(settings)
		       ? ol_device_probe(settings, reason)
		       : ol_explain(reason, FI_ENODEV, "FI_ONLOAD_LINKS leaves out rc and ud");
}

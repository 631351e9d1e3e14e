/* Devices, interfaces, the links over them, and each link's stages. */
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "info.h"
#include "link/links.h"
#include "link/tcp/tcp.h"
#include "link/verbs/bufpool.h"
#include "link/verbs/verbs.h"

static void note_mtu(void *context, const struct ol_hca_port_report *port)
{
	struct host *host = context;

	if (port->chosen && !port->rail)
		host->device_mtu = port->mtu;
}

void probe_host(struct host *host)
{
	host->iface_error = ol_iface_choose(&host->settings, AF_UNSPEC, NULL, &host->iface,
					    &host->iface_reason);
	host->device_error =
		ol_device_survey(&host->settings, note_mtu, host, &host->device_reason);
}

static void show_port(void *context, const struct ol_hca_port_report *port)
{
	char name[96];

	/* In the form that FI_ONLOAD_DEVICE takes. */
	if (!port->port)
		snprintf(name, sizeof(name), "%s", port->device);
	else if (port->gid_index < 0)
		snprintf(name, sizeof(name), "%s:%d", port->device, port->port);
	else
		snprintf(name, sizeof(name), "%s:%d:%d", port->device, port->port, port->gid_index);

	if (port->chosen)
		finding(USED, name, "%s, GID %s, LID %u, MTU %u, NUMA node %d, rail %u", port->kind,
			port->gid, port->lid, port->mtu, port->numa_node, port->rail);
	else if (port->gid_index >= 0)
		finding(UNUSED, name, "%s, GID %s: %s", port->kind, port->gid, port->reason.text);
	else
		finding(UNUSED, name, "%s", port->reason.text);
}

static void show_self_tests(const struct ol_settings *settings)
{
	struct ol_device *devices[OL_RAILS_MAX] = {0};
	struct ol_reason reason;

	if (ol_devices_open(settings, devices, OL_RAILS_MAX, &reason)) {
		finding(BROKEN, "self-tests", "%s", reason.text);
		return;
	}
	for (unsigned rail = 0; rail < OL_RAILS_MAX && devices[rail]; rail++) {
		const struct ol_device_features features = ol_device_features(devices[rail]);

		finding(USED, "self-tests", "%s: %s data path, memory windows %s", features.name,
			features.data_path, features.windows);
		ol_device_close(devices[rail]);
	}
}

void show_devices(const struct host *host)
{
	struct ol_reason reason;

	heading("RDMA devices");
	if (ol_device_survey(&host->settings, show_port, NULL, &reason))
		finding(host->settings.device_count ? BROKEN : UNUSED, "none", "%s", reason.text);
	else
		show_self_tests(&host->settings);
}

static const char *address_text(const struct sockaddr *address, char text[NI_MAXHOST])
{
	if (getnameinfo(address, sizeof(union ol_sockaddr), text, NI_MAXHOST, NULL, 0,
			NI_NUMERICHOST))
		return "no address";
	return text;
}

static bool is_ip(const struct ifaddrs *entry)
{
	return entry->ifa_addr &&
	       (entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6);
}

static void show_unused_interface(const struct host *host, const struct ifaddrs *entries,
				  const char *name)
{
	const struct ifaddrs *found = NULL;
	char text[NI_MAXHOST];
	bool up = false;

	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		if (strcmp(entry->ifa_name, name) != 0)
			continue;
		up = entry->ifa_flags & IFF_UP;
		if (!found && is_ip(entry))
			found = entry;
	}
	if (!up)
		finding(UNUSED, name, "it is down: ip link set %s up", name);
	else if (!found)
		finding(UNUSED, name, "it has no IP address");
	else
		finding(UNUSED, name, "%s: %s; FI_ONLOAD_IFACE=%s would select it",
			address_text(found->ifa_addr, text),
			host->settings.iface_count ? "not the one asked for"
						   : "another ranks higher",
			name);
}

static bool is_among(const char *name, const struct ol_iface *rails, unsigned count)
{
	for (unsigned rail = 0; rail < count; rail++)
		if (!strcmp(name, rails[rail].name))
			return true;
	return false;
}

void show_interfaces(const struct host *host)
{
	struct if_nameindex *names = if_nameindex();
	struct ol_iface rails[OL_RAILS_MAX] = {host->iface};
	const unsigned count =
		host->iface_error ? 0 : ol_iface_choose_rails(&host->settings, rails);
	struct ifaddrs *entries;
	char text[NI_MAXHOST];

	heading("IP interfaces");
	if (host->iface_error)
		finding(ol_settings_require(&host->settings, OL_LINK_UDP) ? BROKEN : UNUSED, "none",
			"%s", host->iface_reason.text);
	for (unsigned rail = 0; rail < count; rail++)
		finding(USED, rails[rail].name, "%s, MTU %u, rail %u%s",
			address_text(&rails[rail].address.any, text), rails[rail].mtu, rail,
			rails[rail].spare ? ", if the others fail" : "");
	if (!names)
		return;
	if (!getifaddrs(&entries)) {
		for (const struct if_nameindex *name = names; name->if_name; name++)
			if (!is_among(name->if_name, rails, count))
				show_unused_interface(host, entries, name->if_name);
		freeifaddrs(entries);
	}
	if_freenameindex(names);
}

/* NULL if the link would be used. */
static const char *obstacle(const struct host *host, enum ol_link_kind link)
{
	if (!ol_settings_allow(&host->settings, link))
		return "FI_ONLOAD_LINKS leaves it out";
	if (ol_link_attr_of(link)->by_ip && host->iface_error)
		return "there is no IP interface for it";
	if ((link == OL_LINK_RC || link == OL_LINK_UD) && host->device_error)
		return host->device_reason.text;
	return NULL;
}

void show_links(const struct host *host)
{
	static const char *const uses[OL_LINK_KINDS] = {
		"processes of this user on this node",
		"other nodes, with RDMA",
		"first contact, and peers past FI_ONLOAD_QUEUE_PAIRS",
		"peers that no link above reaches",
		"peers that UDP does not get through to",
	};
	bool any = false;

	heading("Links, best first");
	for (unsigned i = 0; i < host->settings.link_count; i++) {
		enum ol_link_kind link = host->settings.links[i];

		if (obstacle(host, link))
			continue;
		finding(USED, ol_link_names[link], "%s", uses[link]);
		any = true;
	}
	for (enum ol_link_kind link = 0; link < OL_LINK_KINDS; link++) {
		const char *why = obstacle(host, link);

		if (why)
			finding(UNUSED, ol_link_names[link], "%s", why);
	}
	if (!any)
		finding(BROKEN, "none", "no allowed link works here");
}

static void describe(const struct host *host, enum ol_link_kind link,
		     struct ol_pipe_description *pipe)
{
	/* A link that is absent here is described at the commonest MTU. */
	size_t ud_frame = host->device_error ? 4096 : host->device_mtu;
	size_t udp_frame = host->iface_error ? ol_udp_frame_max(AF_INET, 1500)
					     : ol_udp_frame_max(host->iface.address.any.sa_family,
								host->iface.mtu);
	const unsigned gives[] = {OL_IN_ORDER, OL_IN_ORDER & ~OL_PACED, OL_INTACT, OL_IP_GIVES,
				  OL_IP_GIVES};
	const size_t frames[] = {OL_FRAME_MIN, OL_BUFFER_SIZE, ud_frame, udp_frame,
				 OL_TCP_FRAME_MAX};

	ol_pipe_describe(&host->config, gives[link], frames[link], pipe);
}

void show_pipelines(const struct host *host)
{
	for (enum ol_link_kind link = 0; link < OL_LINK_KINDS; link++) {
		struct ol_pipe_description pipe;
		size_t listed = 0;

		describe(host, link, &pipe);
		printf("%s%s: %s%s%s\n", link ? "\n" : "", ol_link_names[link], pipe.assembly,
		       pipe.stage_count && !pipe.specialised ? ", unspecialised" : "",
		       obstacle(host, link) ? " (not used here)" : "");
		printf("  %-10s %12s %14s\n", "stage", "header bytes", "bytes per peer");
		for (const struct ol_stage_cost *stage = pipe.stages;
		     stage < pipe.stages + pipe.stage_count; stage++) {
			printf("  %-10s %12zu %14zu\n", stage->name, stage->header_bytes,
			       stage->peer_bytes);
			listed += stage->peer_bytes;
		}
		if (pipe.stage_count)
			printf("  %-10s %12s %14zu\n", "(shared)", "", pipe.peer_bytes - listed);
		printf("  %-10s %12zu %14zu\n", "total", pipe.header_bytes, pipe.peer_bytes);
	}
}

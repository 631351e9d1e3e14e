#include "proto/cm/paths.h"

#include <sodium.h>
#include <stdlib.h>

/* A port that has not answered within the first is asked only once in each of the second. */
#define ANSWER_TIME (100 * OL_MS)
#define SILENT_INTERVAL (300 * OL_MS)
#define SILENT_PORTS_MAX 65536

/* A remote port that has been asked over one of this side's rails, and has yet to answer. */
struct silent_port {
	struct ol_entry entry;
	uint64_t first_asked;
	uint64_t last_asked;
};

static struct ol_name name_on(const struct ol_name *name, const struct ol_rails *rails,
			      struct ol_path path)
{
	return ol_name_on_rail(name, rails, ol_path_family(path), path.remote);
}

struct ol_name ol_path_name(const struct ol_peer *peer, struct ol_path path)
{
	return name_on(&ol_peer_root(peer)->name, ol_peer_rails(peer), path);
}

int ol_path_send(const struct ol_peer *peer, struct ol_path path, struct ol_cm_msg *msg,
		 const struct ol_conn_fds *fds)
{
	const struct ol_link *link = ol_path_link(peer->ep, path);
	const struct ol_name name = ol_path_name(peer, path);

	return link ? ol_cm_msg_send(peer->ep, link->cm_link, &name, msg, fds) : -FI_EHOSTUNREACH;
}

static ol_pairs pairs_to(const struct ol_proto_ep *ep, const struct ol_name *name,
			 const struct ol_rails *rails, enum ol_rail_family family)
{
	const enum ol_link_kind kind = ep->cm.kinds[family];
	const unsigned count = kind < OL_LINK_KINDS ? ol_rails_count(name, rails, family) : 0;
	ol_pairs pairs = 0;

	for (struct ol_path path = {.kind = (uint8_t)kind}; path.remote < count; path.remote++) {
		const struct ol_name to = name_on(name, rails, path);

		if (rails->down & ol_rail_bit(family, path.remote))
			continue;
		for (path.local = 0; path.local < OL_RAILS_MAX; path.local++) {
			const struct ol_link *link = ol_path_link(ep, path);

			/* The addresses in the names are tried whatever the routes say. */
			if (link && ((family == OL_RAIL_IP && ol_pair_of(path) == OL_FIRST_PAIR) ||
				     !link->ops->leads_to || link->ops->leads_to(link, &to)))
				pairs |= ol_pair_of(path);
		}
	}
	return pairs;
}

ol_pairs ol_paths_to(const struct ol_peer *peer, enum ol_rail_family family)
{
	struct ol_rails rails = *ol_peer_rails(peer);

	/* Only asking can show that a port has come up again. */
	rails.down = 0;
	return pairs_to(peer->ep, &ol_peer_root(peer)->name, &rails, family);
}

/* Leaves out what tells apart the endpoints behind one port. */
static uint64_t key_of(const struct ol_proto_ep *ep, struct ol_path path, const struct ol_name *to)
{
	struct ol_rail port = ol_rail_of(to, ol_path_family(path));
	uint64_t key;

	port.qpn = (uint32_t)path.kind << 8 | path.local;
	if (ol_path_family(path) == OL_RAIL_IP)
		port.port = 0;
	crypto_shorthash((uint8_t *)&key, (const uint8_t *)&port, sizeof(port),
			 ep->cm.cookie_secret);
	return key;
}

static struct silent_port *find_port(const struct ol_proto_ep *ep, uint64_t key)
{
	return ol_entry_of(ol_table_find(&ep->cm.silent_ports, key), struct silent_port);
}

static bool take_turn(const struct ol_peer *peer, struct ol_path path)
{
	struct ol_proto_ep *ep = peer->ep;
	const struct ol_name to = ol_path_name(peer, path);
	const uint64_t key = key_of(ep, path, &to);
	const uint64_t now = ol_now();
	struct silent_port *port = find_port(ep, key);

	if (!port && ep->cm.silent_ports.count < SILENT_PORTS_MAX &&
	    (port = malloc(sizeof(*port)))) {
		*port = (struct silent_port){.entry.key = key, .first_asked = now};
		ol_table_add(&ep->cm.silent_ports, &port->entry);
	}
	if (!port)
		return true;
	if (now > port->first_asked + ANSWER_TIME && now < port->last_asked + SILENT_INTERVAL)
		return false;
	port->last_asked = now;
	return true;
}

int ol_paths_ask(const struct ol_peer *peer, enum ol_rail_family family, ol_pairs pairs,
		 ol_pairs sure, struct ol_cm_msg *hello)
{
	int outcome = -FI_EHOSTUNREACH;

	for (; pairs; pairs &= pairs - 1) {
		const struct ol_path path = ol_path_among(peer->ep->cm.kinds[family], pairs);
		const int result = (ol_pair_of(path) & sure) || take_turn(peer, path)
					   ? ol_path_send(peer, path, hello, NULL)
					   : 0;

		if (result == -FI_ECONNREFUSED)
			return result;
		if (outcome)
			outcome = result;
	}
	return outcome;
}

static void forget(struct ol_proto_ep *ep, struct silent_port *port)
{
	ol_table_remove(&ep->cm.silent_ports, &port->entry);
	free(port);
}

void ol_paths_note_answer(struct ol_proto_ep *ep, const struct ol_cm_arrival *challenge)
{
	struct silent_port *port =
		ep->cm.silent_ports.count
			? find_port(ep, key_of(ep, challenge->path, &challenge->sender))
			: NULL;

	if (port)
		forget(ep, port);
}

void ol_paths_forget_all(struct ol_proto_ep *ep)
{
	struct ol_table *ports = &ep->cm.silent_ports;

	for (struct ol_entry *entry = ol_table_from(ports, 0); entry;) {
		struct silent_port *port = ol_entry_of(entry, struct silent_port);

		entry = ol_table_next(ports, entry);
		forget(ep, port);
	}
	ol_table_destroy(ports);
}

bool ol_path_is_usable(const struct ol_proto_ep *ep, struct ol_path path,
		       const struct ol_cm_arrival *arrival)
{
	const struct ol_cm_msg *msg = &arrival->msg;

	if (path.kind >= OL_LINK_KINDS || path.local >= OL_RAILS_MAX ||
	    !ol_settings_allow(&ep->domain->settings, path.kind) || !ol_path_link(ep, path))
		return false;
	const struct ol_link *link = ol_path_link(ep, path);

	if (link->attr.local ? !ol_path_same(path, arrival->path)
			     : path.remote > msg->rails.further[ol_path_family(path)])
		return false;
	const struct ol_name name = name_on(&msg->from, &msg->rails, path);

	return link->ops->reaches(link, &name);
}

bool ol_path_for(const struct ol_proto_ep *ep, enum ol_link_kind kind,
		 const struct ol_cm_arrival *arrival, struct ol_path *path)
{
	*path = (struct ol_path){(uint8_t)kind, arrival->path.local, arrival->path.remote};
	const struct ol_link *link = ol_path_link(ep, *path);

	if (!ol_link_attr_of(kind)->local && (!link || link->cm_link->kind != arrival->path.kind)) {
		const ol_pairs pairs = pairs_to(ep, &arrival->msg.from, &arrival->msg.rails,
						ol_path_family(*path));

		if (!pairs)
			return false;
		*path = ol_path_among(kind, pairs);
	}
	return ol_path_is_usable(ep, *path, arrival);
}

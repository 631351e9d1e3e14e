#include "proto/cm/ports.h"

#include <sodium.h>
#include <stdlib.h>

/* A port that has not answered within the first is asked only once in each of the second. */
#define ANSWER_TIME (100 * OL_MS)
#define SILENT_INTERVAL (300 * OL_MS)
#define PORTS_MAX 65536

struct port {
	struct ol_entry entry;
	uint64_t first_asked; /* since it last answered; else 0 */
	uint64_t last_asked;
	uint64_t heard_at;
};

/* Leaves out what tells apart the endpoints behind one port. */
static uint64_t key_of(const struct ol_proto_ep *ep, struct ol_path path, const struct ol_name *to)
{
	struct ol_rail port = ol_rail_of(to, ol_path_family(path));
	uint64_t key;

	port.qpn = (uint32_t)ol_path_cm_kind(path) << 8 | path.local;
	if (ol_path_family(path) == OL_RAIL_IP)
		port.port = 0;
	crypto_shorthash((uint8_t *)&key, (const uint8_t *)&port, sizeof(port),
			 ep->cm.cookie_secret);
	return key;
}

static struct port *find(const struct ol_proto_ep *ep, uint64_t key)
{
	return ol_entry_of(ol_table_find(&ep->cm.ports, key), struct port);
}

/* NULL without memory, or past the limit. */
static struct port *find_or_add(struct ol_proto_ep *ep, uint64_t key)
{
	struct port *port = find(ep, key);

	if (!port && ep->cm.ports.count < PORTS_MAX && (port = malloc(sizeof(*port)))) {
		*port = (struct port){.entry.key = key};
		ol_table_add(&ep->cm.ports, &port->entry);
	}
	return port;
}

bool ol_ports_take_turn(struct ol_proto_ep *ep, struct ol_path path, const struct ol_name *to)
{
	struct port *port = find_or_add(ep, key_of(ep, path, to));
	const uint64_t now = ol_now();

	if (!port)
		return true;
	/* A question over the fallback link takes a socket, so those never go side by side. */
	if (!port->first_asked)
		port->first_asked = now;
	else if ((now > port->first_asked + ANSWER_TIME || path.kind == ep->cm.fallback_kind) &&
		 now < port->last_asked + SILENT_INTERVAL)
		return false;
	port->last_asked = now;
	return true;
}

static void forget(struct ol_proto_ep *ep, struct port *port)
{
	ol_table_remove(&ep->cm.ports, &port->entry);
	free(port);
}

void ol_ports_note_heard(struct ol_proto_ep *ep, struct ol_path path, const struct ol_name *to)
{
	const bool by_ip = ol_path_family(path) == OL_RAIL_IP;
	struct port *port = by_ip		 ? find_or_add(ep, key_of(ep, path, to))
			    : ep->cm.ports.count ? find(ep, key_of(ep, path, to))
						 : NULL;

	if (port && by_ip)
		*port = (struct port){.entry = port->entry, .heard_at = ol_now()};
	else if (port)
		forget(ep, port);
}

uint64_t ol_ports_heard_at(const struct ol_proto_ep *ep, struct ol_path path,
			   const struct ol_name *to)
{
	const struct port *port = find(ep, key_of(ep, path, to));

	return port ? port->heard_at : 0;
}

void ol_ports_forget_all(struct ol_proto_ep *ep)
{
	struct ol_table *ports = &ep->cm.ports;

	for (struct ol_entry *entry = ol_table_from(ports, 0); entry;) {
		struct port *port = ol_entry_of(entry, struct port);

		entry = ol_table_next(ports, entry);
		forget(ep, port);
	}
	ol_table_destroy(ports);
}

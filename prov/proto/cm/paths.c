#include "proto/cm/paths.h"

#include "proto/cm/ports.h"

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

static bool may_lead_to(const struct ol_link *link, struct ol_path path, const struct ol_name *to)
{
	if (!link->attr.by_ip)
		return link->ops->leads_to(link, to);
	/* The first addresses are tried whatever the routes say. */
	return link->ops->reaches(link, to) &&
	       (ol_pair_of(path) == OL_FIRST_PAIR || !link->ops->leads_to ||
		link->ops->leads_to(link, to));
}

static ol_pairs pairs_to(const struct ol_proto_ep *ep, const struct ol_name *name,
			 const struct ol_rails *rails, enum ol_link_kind kind)
{
	struct ol_path path = {.kind = (uint8_t)kind};
	const enum ol_rail_family family = ol_path_family(path);
	ol_pairs pairs = 0;

	for (; path.remote < ol_rails_count(name, rails, family); path.remote++) {
		const struct ol_name to = name_on(name, rails, path);

		if (rails->down & ol_rail_bit(family, path.remote))
			continue;
		for (path.local = 0; path.local < OL_RAILS_MAX; path.local++)
			if (ol_path_link(ep, path) &&
			    may_lead_to(ol_path_link(ep, path), path, &to))
				pairs |= ol_pair_of(path);
	}
	return pairs;
}

ol_pairs ol_paths_to(const struct ol_peer *peer, enum ol_link_kind kind)
{
	struct ol_rails rails = *ol_peer_rails(peer);

	/* Only asking can show that a port has come up again. */
	rails.down = 0;
	return kind < OL_LINK_KINDS ? pairs_to(peer->ep, &ol_peer_root(peer)->name, &rails, kind)
				    : 0;
}

uint64_t ol_path_heard_at(const struct ol_peer *peer, struct ol_path path)
{
	const struct ol_name to = ol_path_name(peer, path);

	return ol_ports_heard_at(peer->ep, path, &to);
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

	if (!ol_link_attr_of(kind)->local &&
	    (!link || ol_link_attr_of(arrival->path.kind)->local ||
	     ol_path_family(*path) != ol_path_family(arrival->path))) {
		const ol_pairs pairs = pairs_to(ep, &arrival->msg.from, &arrival->msg.rails,
						ol_path_cm_kind(*path));

		if (!pairs)
			return false;
		*path = ol_path_among(kind, pairs);
	}
	return ol_path_is_usable(ep, *path, arrival);
}

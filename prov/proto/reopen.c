#include "proto/reopen.h"

#include "proto/core/peer.h"

#define INTERVAL OL_SECOND

/* For a connection with no channel, whose link is closed. */
static struct ol_link no_link;

static bool has_failed(const struct ol_proto_domain *domain, unsigned rail)
{
	return domain->devices[rail] && ol_device_has_failed(domain->devices[rail]);
}

/* False if the connection still has a channel on the rail. */
static bool let_go(struct ol_conn *conn, unsigned rail)
{
	if (!conn->link || conn->link->attr.local || conn->link->attr.by_ip ||
	    conn->link->rail != rail)
		return true;
	if (!conn->bottom)
		conn->link = &no_link;
	return !conn->bottom;
}

static bool all_let_go(struct ol_proto_domain *domain, unsigned rail)
{
	bool all = true;

	ol_list_for_each(node, &domain->eps) {
		ol_for_each_peer(peer, ol_container_of(node, struct ol_proto_ep, node)) {
			all &= let_go(&peer->conn, rail);
			ol_for_each_lane(lane, peer)
				all &= let_go(&lane->conn, rail);
		}
	}
	return all;
}

static void replace(struct ol_proto_domain *domain, unsigned rail)
{
	struct ol_device *failed = domain->devices[rail];
	bool was_engine;

	ol_progress_unlock(&domain->progress, &was_engine);
	struct ol_device *device = ol_device_reopen(&domain->settings, failed);
	ol_progress_relock(&domain->progress, was_engine);
	if (!device)
		return;
	domain->devices[rail] = device;
	ol_list_for_each(node, &domain->eps)
		ol_links_close_device(&ol_container_of(node, struct ol_proto_ep, node)->links,
				      rail);
	ol_list_for_each(node, &domain->eps) {
		struct ol_proto_ep *ep = ol_container_of(node, struct ol_proto_ep, node);

		if (ep->host.name.flags & OL_NAME_VERBS)
			ol_links_open_device(&ep->host, device, rail, &ep->links);
	}
	if (failed == domain->device)
		return;
	ol_progress_unlock(&domain->progress, &was_engine);
	ol_device_close(failed);
	ol_progress_relock(&domain->progress, was_engine);
}

static void reopen(struct ol_work_item *work_item)
{
	struct ol_proto_domain *domain = ol_container_of(work_item, struct ol_proto_domain, reopen);

	for (unsigned rail = 0; rail < OL_RAILS_MAX; rail++)
		if (has_failed(domain, rail) && all_let_go(domain, rail))
			replace(domain, rail);
	ol_reopen_arm(domain);
}

static void expire(struct ol_timer *timer)
{
	struct ol_proto_domain *domain =
		ol_container_of(timer, struct ol_proto_domain, reopen_timer);

	ol_progress_defer(&domain->progress, &domain->reopen);
}

void ol_reopen_init(struct ol_proto_domain *domain)
{
	ol_timer_init(&domain->reopen_timer, expire);
	ol_work_item_init(&domain->reopen, reopen);
}

void ol_reopen_arm(struct ol_proto_domain *domain)
{
	for (unsigned rail = 0; rail < OL_RAILS_MAX; rail++)
		if (has_failed(domain, rail) && !ol_timer_armed(&domain->reopen_timer))
			ol_timer_arm(&domain->progress.timers, &domain->reopen_timer,
				     ol_now() + INTERVAL);
}

void ol_reopen_stop(struct ol_proto_domain *domain)
{
	ol_timer_cancel(&domain->reopen_timer);
	ol_work_item_cancel(&domain->reopen);
}

/* Checks the CM messages that arrive, and queues those whose handling may take slow calls. */
#include <stdlib.h>

#include "proto/cm/cm.h"
#include "proto/cm/delivery.h"
#include "proto/cm/ports.h"
#include "proto/cm/session.h"

/*
 * CM messages that may wait for the work item; further ones are dropped, and are sent again. For
 * those that hold a descriptor, the limit is shared by the process's endpoints.
 */
#define QUEUED_MAX 128
#define QUEUED_MIN 16

static void drop(struct ol_proto_ep *ep, struct ol_cm_arrival *arrival)
{
	ol_list_unlink(&arrival->node);
	ep->cm.queue_length--;
	ol_conn_fds_close(&arrival->fds);
	free(arrival);
}

static void process_next(struct ol_work_item *work_item)
{
	struct ol_proto_ep *ep = ol_container_of(work_item, struct ol_proto_ep, cm.work);
	struct ol_cm_arrival *arrival = ol_list_first(&ep->cm.queue, struct ol_cm_arrival, node);

	/* Its rail's device may have been replaced meanwhile. */
	if (ol_path_link(ep, arrival->path))
		ol_cm_act_on(ep, arrival);
	drop(ep, arrival);
	if (ep->cm.queue_length)
		ol_progress_defer(&ep->domain->progress, work_item);
	else
		ol_work_item_cancel(work_item);
}

/* Finds the rail that a message of this version came from. False if it makes no sense. */
static bool locate_sender(struct ol_cm_arrival *arrival, const struct ol_link *link)
{
	const struct ol_cm_msg *msg = &arrival->msg;
	const enum ol_rail_family family = ol_link_family(link);

	if (msg->rails.further[OL_RAIL_FABRIC] >= OL_RAILS_MAX ||
	    msg->rails.further[OL_RAIL_IP] >= OL_RAILS_MAX || msg->lane > OL_LANES ||
	    msg->rail > (link->attr.local ? 0 : msg->rails.further[family]))
		return false;
	arrival->path.remote = msg->rail;
	arrival->sender = ol_name_on_rail(&msg->from, &msg->rails, family, msg->rail);
	return true;
}

/*
 * A server's peers are known by IP address, which a message over the fabric does not test. So there
 * it must belong to a session, as must any message about a lane.
 */
static bool needs_session(const struct ol_proto_ep *ep, const struct ol_cm_arrival *arrival)
{
	return (arrival->msg.version == OL_WIRE_VERSION && arrival->msg.lane) ||
	       (ep->options.socket_names && arrival->path.kind == ep->cm.kinds[OL_RAIL_FABRIC]);
}

/* Answers or drops a message where that needs no state. True if it must be queued. */
static bool screen(struct ol_proto_ep *ep, const struct ol_cm_arrival *arrival)
{
	const struct ol_cm_msg *msg = &arrival->msg;
	const bool datagram = msg->flags & OL_CM_DATAGRAM;
	struct ol_reason reason;

	/* Before fi_enable there is no answer, and the peer tries again. */
	if (msg->magic != OL_WIRE_MAGIC || !ep->pipeline ||
	    (msg->from.flags & (OL_NAME_SOCKET | OL_NAME_SECRET)) ||
	    (msg->from.ip_flags & ~OL_NAME_TCP) || !msg->from.incarnation)
		return false;
	const struct ol_peer *peer = ol_peer_find(ep, ol_peer_id(ep, &msg->from));

	if (needs_session(ep, arrival) && !(peer && ol_session_matches(peer, msg)))
		return false;
	if (msg->type == OL_CM_REFUSE)
		ol_cm_on_refusal(ep, arrival);
	else if (msg->version != OL_WIRE_VERSION)
		ol_cm_refuse(ep, arrival, OL_REFUSE_VERSION);
	else if (arrival->fds.foreign)
		ol_cm_refuse(ep, arrival, OL_REFUSE_LINK);
	else if (!msg->to && !ep->options.socket_names)
		ol_cm_refuse(ep, arrival, OL_REFUSE_NO_SERVER);
	else if (msg->to && msg->to != ep->host.name.incarnation)
		ol_cm_refuse(ep, arrival, OL_REFUSE_STRANGER);
	else if (!ol_cm_msg_is_proved(ep, msg))
		ol_cm_refuse(ep, arrival, OL_REFUSE_KEY);
	else if (datagram != ep->options.datagram ||
		 ol_pipeline_config_agree(&ep->config, &msg->wire, &reason))
		ol_cm_refuse(ep, arrival, OL_REFUSE_PIPELINE);
	else if (ep->closing && (!peer || peer->conn.state == OL_CONN_IDLE))
		ol_cm_refuse(ep, arrival, OL_REFUSE_CLOSING);
	else if (msg->type != OL_CM_CHALLENGE && ol_delivery_bars(peer, &msg->from))
		ol_cm_refuse(ep, arrival, OL_REFUSE_LOST);
	else if (msg->type == OL_CM_HELLO)
		ol_cm_challenge(ep, arrival);
	else
		return true;
	return false;
}

static unsigned queue_limit(const struct ol_cm_arrival *arrival)
{
	return arrival->fds.reply < 0 ? QUEUED_MAX : ol_max(ol_ep_share(QUEUED_MAX), QUEUED_MIN);
}

/* Another version's message may have another length, but its first fields are the same. */
static bool read_message(struct ol_cm_arrival *arrival, const struct ol_link *link,
			 const void *bytes, size_t length)
{
	if (length < OL_CM_MSG_OLDEST)
		return false;
	memcpy(&arrival->msg, bytes, ol_min(length, sizeof(arrival->msg)));
	arrival->sender = arrival->msg.from;
	return arrival->msg.version != OL_WIRE_VERSION ||
	       (length >= OL_CM_MSG_MIN && locate_sender(arrival, link));
}

static void cm_msg_arrived(struct ol_link_host *host, struct ol_link *link, const void *bytes,
			   size_t length, const struct ol_conn_fds *fds)
{
	struct ol_proto_ep *ep = ol_container_of(host, struct ol_proto_ep, host);
	struct ol_cm_arrival arrival = {.path = {.kind = link->kind, .local = link->rail},
					.fds = fds ? *fds : OL_NO_FDS};
	struct ol_cm_arrival *queued = NULL;

	if (read_message(&arrival, link, bytes, length) && screen(ep, &arrival) &&
	    ep->cm.queue_length < queue_limit(&arrival))
		queued = malloc(sizeof(*queued));
	if (!queued) {
		ol_conn_fds_close(&arrival.fds);
		return;
	}
	*queued = arrival;
	ol_list_append(&ep->cm.queue, &queued->node);
	ep->cm.queue_length++;
	ol_progress_defer(&ep->domain->progress, &ep->cm.work);
}

void ol_cm_init(struct ol_proto_ep *ep)
{
	const uint64_t secret[] = {ol_random(), ol_random()};

	memcpy(ep->cm.cookie_secret, secret, sizeof(ep->cm.cookie_secret));
	ep->host.cm_msg_arrived = cm_msg_arrived;
	ol_list_init(&ep->cm.queue);
	ol_list_init(&ep->cm.queued_connects);
	ol_table_init(&ep->cm.ports);
	ol_work_item_init(&ep->cm.work, process_next);
}

static void choose_link(struct ol_proto_ep *ep, enum ol_link_kind kind)
{
	struct ol_link *link = ep->links.of[kind][0];

	if (!link || link->cm_link != link)
		return;
	if (link->attr.local)
		ep->cm.local_link = link;
	else if (ep->cm.kinds[ol_link_family(link)] == OL_LINK_KINDS)
		ep->cm.kinds[ol_link_family(link)] = kind;
	else if (link->attr.by_ip && kind != ep->cm.kinds[OL_RAIL_IP] &&
		 ol_settings_allow(&ep->domain->settings, kind))
		ep->cm.fallback_kind = kind;
}

/*
 * The links that are allowed come first, in their order. Any other serves only where there is none.
 */
void ol_cm_choose_links(struct ol_proto_ep *ep)
{
	const struct ol_settings *settings = &ep->domain->settings;

	ep->cm.kinds[OL_RAIL_FABRIC] = ep->cm.kinds[OL_RAIL_IP] = ep->cm.fallback_kind =
		OL_LINK_KINDS;
	for (unsigned i = 0; i < settings->link_count; i++)
		choose_link(ep, settings->links[i]);
	for (enum ol_link_kind kind = 0; kind < OL_LINK_KINDS; kind++)
		choose_link(ep, kind);
}

void ol_cm_stop(struct ol_proto_ep *ep)
{
	ol_work_item_cancel(&ep->cm.work);
	ol_list_for_each_safe(node, &ep->cm.queue)
		drop(ep, ol_container_of(node, struct ol_cm_arrival, node));
	ol_ports_forget_all(ep);
}

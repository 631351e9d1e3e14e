/* Acts on a peer's handshake messages. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/cm/cm.h"
#include "proto/cm/cm_msg.h"
#include "proto/cm/delivery.h"
#include "proto/cm/teardown.h"
#include "proto/core/failure.h"
#include "proto/core/flow.h"
#include "proto/core/trust.h"
#include "stats/stats.h"

/*
 * CM messages that may wait for the work item; further ones are dropped, and are sent again. For
 * those that hold a descriptor, the limit is shared by the process's endpoints.
 */
#define QUEUED_MAX 128
#define QUEUED_MIN 16
#define EAGER_MAX (16 * OL_KIB)
/*
 * A link counts as broken once the peer has sent this many ACCEPTs, over this long, without
 * answering the probe.
 */
#define BROKEN_ACCEPTS 8
#define BROKEN_TIME (3 * OL_SECOND)

/* A message that waits for the work item, because acting on it may take slow calls. */
struct received {
	struct ol_list node;
	struct ol_link *cm_link;
	struct ol_conn_fds fds;
	struct ol_cm_msg msg;
};

static struct ol_conn *conn_of(struct ol_peer *peer)
{
	return peer ? &peer->conn : NULL;
}

static void refuse(struct ol_proto_ep *ep, const struct received *message, enum ol_refusal refusal)
{
	const struct ol_cm_msg *question = &message->msg;
	struct ol_cm_msg answer =
		ol_cm_msg_make(ep, OL_CM_REFUSE, &question->from, question->nonce);

	if (question->type != OL_CM_HELLO && question->type != OL_CM_CONFIRM &&
	    !(question->type == OL_CM_ACCEPT && refusal == OL_REFUSE_LOST))
		return;
	answer.refusal = refusal;
	ol_cm_msg_send(ep, message->cm_link, &question->from, &answer, NULL);
}

static unsigned usable_links(const struct ol_proto_ep *ep, const struct received *message)
{
	unsigned links = 0;

	for (enum ol_link_kind kind = 0; kind < OL_LINK_KINDS; kind++) {
		const struct ol_link *link = ep->links[kind];

		if (link && ol_settings_allow(&ep->domain->settings, kind) &&
		    (!link->attr.local || message->cm_link == link) &&
		    link->ops->reaches(link, &message->msg.from))
			links |= 1U << kind;
	}
	return links;
}

static uint32_t epoch_of(const struct ol_conn *conn)
{
	return conn ? conn->remote_token : 0;
}

static void challenge(struct ol_proto_ep *ep, const struct received *message,
		      const struct ol_conn *conn)
{
	const struct ol_cm_msg *question = &message->msg;
	struct ol_cm_msg answer =
		ol_cm_msg_make(ep, OL_CM_CHALLENGE, &question->from, question->nonce);

	answer.cookie = ol_cookie_make(ep, question, epoch_of(conn));
	answer.links = (uint8_t)usable_links(ep, message);
	/* A link at its limit of channels is still usable if this connection already has one. */
	if (conn && conn->bottom)
		answer.links |= 1U << conn->link->kind;
	ol_cm_msg_send(ep, message->cm_link, &question->from, &answer, &OL_NO_FDS);
}

static void channel_failed(void *owner, int error, const char *cause)
{
	struct ol_conn *conn = &((struct ol_peer *)owner)->conn;

	if (conn->handshake && conn->state != OL_CONN_FAILING)
		ol_handshake_switch(conn, cause);
	else
		ol_conn_fail(conn, error, "%s", cause);
}

/* These two leave the baton. Meanwhile the connection can fail, but the peer is not freed. */

static bool create_half(struct ol_conn *conn, enum ol_link_kind kind)
{
	struct ol_handshake *handshake = conn->handshake;
	struct ol_progress *progress = &ol_conn_ep(conn)->domain->progress;
	struct ol_link *link = ol_conn_ep(conn)->links[kind];
	const struct ol_name name = conn->peer->name;
	struct ol_channel *bottom = NULL;
	bool was_engine;

	/*
	 * Leave the idle state first: in it, a post would start a handshake and fi_av_remove would
	 * free the peer.
	 */
	if (conn->state != OL_CONN_FAILING)
		ol_conn_set_state(conn, OL_CONN_HELLO_SENT);
	conn->link = link;
	handshake->param =
		(struct ol_conn_param){.token = (uint32_t)ol_random() | 1,
				       .flags = ol_trust_begin(conn->peer) ? 0 : OL_CONN_NO_RDMA};
	handshake->fds.fd[0] = handshake->fds.fd[1] = -1;
	handshake->busy = true;
	ol_progress_unlock(progress, &was_engine);
	const int error =
		link->ops->create(link, &name, &handshake->param, &handshake->fds, &bottom);
	ol_progress_relock(progress, was_engine);
	handshake->busy = false;
	if (error) {
		ol_handshake_switch(conn, fi_strerror(-error));
		return false;
	}
	conn->bottom = bottom;
	conn->token = handshake->param.token;
	ol_flow_open(conn->peer);
	return true;
}

static int open_stats(struct ol_conn *conn, const struct ol_cm_msg *msg)
{
	conn->stats = ol_stats_open_peer(ol_conn_ep(conn)->stats, conn->link->kind);
	if (!conn->stats)
		return -FI_ENOMEM;
	conn->stats->incarnation = msg->from.incarnation;
	conn->stats->rank = msg->rank;
	conn->stats->lid = msg->from.lid;
	memcpy(conn->stats->gid, msg->from.gid, sizeof(conn->stats->gid));
	/* The host name is printed in messages, so only plain characters are kept. */
	for (size_t i = 0; i + 1 < sizeof(msg->host) && msg->host[i]; i++)
		conn->stats->host[i] =
			msg->host[i] > ' ' && msg->host[i] <= '~' ? msg->host[i] : '?';
	return 0;
}

static bool join_half(struct ol_conn *conn, const struct received *message)
{
	const struct ol_cm_msg *msg = &message->msg;
	struct ol_progress *progress = &ol_conn_ep(conn)->domain->progress;
	const struct ol_link_ops *link = conn->link->ops;
	struct ol_channel *top = NULL;
	bool was_engine;

	if (!ol_delivery_settle(conn->peer, msg))
		return false;
	conn->handshake->busy = true;
	ol_progress_unlock(progress, &was_engine);
	int error = link->join(conn->bottom, &msg->param, &message->fds);
	ol_progress_relock(progress, was_engine);
	conn->handshake->busy = false;
	if (!error)
		error = open_stats(conn, msg);
	if (!error)
		error = ol_pipe_open(ol_conn_ep(conn)->pipeline, conn->bottom, &msg->wire,
				     conn->token, msg->param.token, &top);
	if (!error) {
		top->owner = conn->peer;
		top->deliver = ol_conn_ep(conn)->upcalls->deliver;
		top->fail = channel_failed;
		conn->channel = top;
		conn->heard = false;
		conn->remote_token = msg->param.token;
		ol_credit_set(conn->peer, msg->credit_log);
		ol_trust_take_native_keys(conn->peer,
					  (msg->flags & OL_CM_NATIVE_KEYS) &&
						  !(msg->param.flags & OL_CONN_NO_RDMA));
		conn->eager_max = ol_min(top->frame_max - OL_WIRE_HEADER_MAX, EAGER_MAX);
		error = link->start(conn->bottom);
	}
	if (error)
		ol_handshake_switch(conn, fi_strerror(-error));
	return !error;
}

static void note_answer(struct ol_conn *conn, struct received *message)
{
	conn->peer->name = message->msg.from;
	if (message->fds.reply >= 0) {
		ol_fd_close(&conn->handshake->fds.reply);
		conn->handshake->fds.reply = message->fds.reply;
		message->fds.reply = -1;
	}
	conn->handshake->cm_link = message->cm_link;
	conn->handshake->local = message->cm_link->attr.local;
	conn->handshake->heard_at = ol_now();
}

static void on_challenge(struct ol_conn *conn, struct received *message)
{
	const struct ol_settings *settings = &ol_conn_ep(conn)->domain->settings;
	struct ol_handshake *handshake = conn->handshake;

	if (!handshake || handshake->nonce != message->msg.nonce)
		return;
	if (conn->state == OL_CONN_CONFIRM_SENT || conn->state == OL_CONN_PROBING)
		handshake->cookie = message->msg.cookie;
	if (conn->state != OL_CONN_HELLO_SENT || conn->bottom)
		return;
	note_answer(conn, message);
	if (ol_delivery_bars(conn->peer, &conn->peer->name)) {
		ol_delivery_refuse(conn->peer);
		return;
	}
	if (ol_handshake_missed_shm(conn)) {
		ol_handshake_step(conn, OL_CONN_HELLO_SENT);
		return;
	}
	handshake->cookie = message->msg.cookie;

	handshake->refused_links = (uint8_t)~message->msg.links;

	/* shm passes its memory through the reply socket, so it cannot be used without one. */
	if (handshake->fds.reply < 0 && message->cm_link->attr.local)
		handshake->refused_links |= 1U << message->cm_link->kind;

	const unsigned own = usable_links(ol_conn_ep(conn), message);
	const unsigned common = own & ~handshake->refused_links & ~handshake->failed_links;
	for (unsigned i = 0; i < settings->link_count; i++) {
		if (common & 1U << settings->links[i]) {
			if (create_half(conn, settings->links[i]))
				ol_handshake_step(conn, OL_CONN_CONFIRM_SENT);
			return;
		}
	}
	if (handshake->failed_links)
		ol_conn_fail(conn, FI_EHOSTUNREACH,
			     "every link to it has failed, the last with: %s",
			     handshake->last_cause);
	else
		ol_conn_fail(conn, FI_EHOSTUNREACH, "no link works at both ends");
}

static void accept_again(struct ol_conn *conn, const struct received *message)
{
	struct ol_cm_msg answer = ol_cm_msg_for(conn->peer, OL_CM_ACCEPT, 0);
	struct ol_conn_fds fds = OL_NO_FDS;

	answer.link = conn->link->kind;
	answer.credit_log = ol_flow_credit_log(conn->peer);
	answer.param.token = conn->token;
	if (conn->handshake) {
		answer.param = conn->handshake->param;
		fds = conn->handshake->fds;
		fds.reply = message->fds.reply;
		conn->handshake->heard_at = ol_now();
	}
	ol_cm_msg_send(ol_conn_ep(conn), message->cm_link, &message->msg.from, &answer, &fds);
}

/*
 * Clears away an older connection or channel, so that the peer's CONFIRM can be accepted. False if
 * both sides are connecting and this side's choice of link wins.
 */
static bool make_way(struct ol_conn *conn, const struct ol_cm_msg *msg)
{
	if (conn->state == OL_CONN_READY) {
		conn->peer->gone = conn->peer->name.incarnation != msg->from.incarnation;
		if (msg->last_connection == ol_delivery_connection(conn->peer))
			ol_delivery_acknowledge(conn->peer, msg->last_received);
		ol_conn_fail(conn, FI_ECONNRESET, "it has restarted or dropped the connection");
	}
	if (conn->state == OL_CONN_FAILING) {
		ol_conn_tear_down(conn);
		return true;
	}
	if (!conn->bottom)
		return true;
	if (conn->state == OL_CONN_CONFIRM_SENT &&
	    ol_list_empty(&conn->handshake->switch_link.node)) {
		if (conn->link->kind == msg->link)
			return true;
		if (ol_conn_ep(conn)->host.name.incarnation < msg->from.incarnation)
			return false;
	}
	ol_handshake_drop_half(conn);
	return true;
}

static void on_confirm(struct ol_proto_ep *ep, struct ol_conn *conn, struct received *message)
{
	const struct ol_cm_msg *msg = &message->msg;

	if (msg->link >= OL_LINK_KINDS || !msg->param.token)
		return;
	if (conn && conn->channel && conn->remote_token == msg->param.token) {
		accept_again(conn, message);
		return;
	}
	if (!ol_cookie_is_fresh(ep, msg, epoch_of(conn))) {
		challenge(ep, message, conn);
		return;
	}
	conn = conn_of(ol_peer_get(ep, &msg->from, true));
	if (!conn || !make_way(conn, msg))
		return;
	const bool barred = ol_delivery_bars(conn->peer, &msg->from);

	if (barred || (!conn->bottom && !(usable_links(ep, message) & 1U << msg->link))) {
		refuse(ep, message, barred ? OL_REFUSE_LOST : OL_REFUSE_LINK);
		ol_conn_resume(conn);
		return;
	}
	if (!ol_handshake_begin(conn))
		return;
	note_answer(conn, message);
	if ((conn->bottom || create_half(conn, msg->link)) && join_half(conn, message))
		ol_handshake_step(conn, OL_CONN_ACCEPT_SENT);
	else if (conn->state != OL_CONN_FAILING)
		refuse(ep, message, OL_REFUSE_LINK);
}

/*
 * How long a probe may go unanswered before another link is tried. It is the whole peer timeout if
 * no other link is left, or if the peer's CM messages do arrive over this one.
 */
static uint64_t probe_patience(const struct ol_conn *conn, const struct received *message)
{
	const unsigned others = usable_links(ol_conn_ep(conn), message) &
				~(conn->handshake->failed_links | conn->handshake->refused_links |
				  1U << conn->link->kind);

	return others && message->cm_link != conn->link
		       ? BROKEN_TIME
		       : ol_conn_ep(conn)->domain->settings.peer_timeout;
}

static void on_accept(struct ol_conn *conn, struct received *message)
{
	const struct ol_cm_msg *msg = &message->msg;
	struct ol_handshake *handshake = conn->handshake;

	if (!handshake || !conn->bottom || msg->echo != conn->token || !msg->param.token ||
	    conn->state == OL_CONN_FAILING || !ol_list_empty(&handshake->switch_link.node))
		return;
	note_answer(conn, message);
	if (conn->state == OL_CONN_CONFIRM_SENT && !join_half(conn, message))
		return;
	if (conn->remote_token != msg->param.token) {
		/* The peer has destroyed the half that this side joined, so start again. */
		ol_progress_defer(&ol_conn_ep(conn)->domain->progress, &handshake->switch_link);
	} else if (conn->state != OL_CONN_PROBING) {
		handshake->probed_at = ol_now();
		ol_handshake_step(conn, OL_CONN_PROBING);
	} else if (++handshake->accepts >= BROKEN_ACCEPTS &&
		   ol_now() > handshake->probed_at + probe_patience(conn, message)) {
		if (conn->link->ops->unreachable)
			conn->link->ops->unreachable(conn->link, &conn->peer->name);
		ol_handshake_switch(conn, "a probe was not answered");
	}
}

static struct ol_conn *who_asked(const struct ol_proto_ep *ep, uint64_t nonce)
{
	ol_for_each_peer(peer, ep) {
		struct ol_conn *conn = &peer->conn;

		if (conn->handshake ? conn->handshake->nonce == nonce
				    : conn->state == OL_CONN_READY && conn->token == nonce)
			return conn;
	}
	return NULL;
}

static void fail_for_loss(struct ol_conn *conn)
{
	ol_conn_fail(conn, FI_ECONNREFUSED,
		     "a message from it was lost, so it has given this process up");
}

static void fail_for_version(struct ol_conn *conn, unsigned version)
{
	char cause[64];

	snprintf(cause, sizeof(cause), "it speaks wire version %u, and this side %u", version,
		 OL_WIRE_VERSION);
	ol_conn_fail_with(conn, FI_ECONNREFUSED, cause, "install one release of onload everywhere");
}

/* Refusals carry no proof; the nonce shows that the sender saw our message. */
static void on_refusal(struct ol_proto_ep *ep, const struct received *message)
{
	const struct ol_cm_msg *msg = &message->msg;
	struct ol_conn *conn = who_asked(ep, msg->nonce);
	struct ol_reason reason = {"its endpoint is of another type"};

	if (conn && conn->state == OL_CONN_READY && msg->refusal == OL_REFUSE_STRANGER) {
		conn->peer->gone = true;
		ol_conn_fail(conn, FI_ECONNRESET, "another process has taken its address");
	}
	if (conn && msg->version == OL_WIRE_VERSION && msg->refusal == OL_REFUSE_LOST)
		fail_for_loss(conn);
	if (!conn || (conn->state != OL_CONN_HELLO_SENT && conn->state != OL_CONN_CONFIRM_SENT))
		return;
	if (msg->version != OL_WIRE_VERSION) {
		fail_for_version(conn, msg->version);
	} else if (message->cm_link->attr.local &&
		   (message->fds.foreign ||
		    (msg->from.incarnation != conn->peer->name.incarnation &&
		     !(conn->peer->name.flags & OL_NAME_SOCKET)))) {
		/* The socket here is another user's, or another endpoint's with an equal address.
		 */
		conn->handshake->remote = true;
		conn->handshake->local = false;
	} else if (msg->refusal == OL_REFUSE_LINK) {
		if (conn->bottom)
			ol_handshake_switch(conn, "the peer cannot use it");
	} else if (msg->refusal == OL_REFUSE_KEY) {
		ol_conn_fail(conn, FI_EKEYREJECTED, "its FI_ONLOAD_JOB_KEY is not this side's");
	} else if (msg->refusal == OL_REFUSE_NO_SERVER) {
		ol_conn_fail_with(conn, FI_ECONNREFUSED, "it has an opaque name",
				  "open both endpoints with the same addr_format");
	} else if (msg->refusal == OL_REFUSE_PIPELINE) {
		ol_pipeline_config_agree(&ep->config, &msg->wire, &reason);
		ol_conn_fail_with(conn, FI_ECONNREFUSED, reason.text,
				  "give both the same endpoint type and FI_ONLOAD_PIPELINE");
	} else {
		ol_conn_fail(conn, FI_ECONNREFUSED, "it has closed, or its process has ended");
	}
}

static void on_reset(struct ol_conn *conn, const struct ol_cm_msg *msg)
{
	if (msg->echo != conn->token || conn->state != OL_CONN_READY)
		return;
	ol_delivery_acknowledge(conn->peer, msg->last_received);
	if (msg->refusal == OL_REFUSE_LOST)
		fail_for_loss(conn);
	else
		ol_conn_fail(conn, FI_ECONNRESET, "it has dropped the connection");
}

static void drop(struct ol_proto_ep *ep, struct received *message)
{
	ol_list_unlink(&message->node);
	ep->cm.queue_length--;
	ol_conn_fds_close(&message->fds);
	free(message);
}

static void act_on(struct ol_proto_ep *ep, struct received *message)
{
	const struct ol_cm_msg *msg = &message->msg;
	struct ol_conn *conn = conn_of(ol_peer_find(ep, ol_peer_id(ep, &msg->from)));

	if (msg->type == OL_CM_CONFIRM)
		on_confirm(ep, conn, message);
	else if (conn && msg->type == OL_CM_CHALLENGE)
		on_challenge(conn, message);
	else if (conn && msg->type == OL_CM_ACCEPT)
		on_accept(conn, message);
	else if (conn && msg->type == OL_CM_RESET)
		on_reset(conn, msg);
}

static void process_next(struct ol_work_item *work_item)
{
	struct ol_proto_ep *ep = ol_container_of(work_item, struct ol_proto_ep, cm.work);
	struct received *message = ol_list_first(&ep->cm.queue, struct received, node);

	act_on(ep, message);
	drop(ep, message);
	if (ep->cm.queue_length)
		ol_progress_defer(&ep->domain->progress, work_item);
	else
		ol_work_item_cancel(work_item);
}

/* Answers or drops a message where that needs no state. True if it must be queued. */
static bool screen(struct ol_proto_ep *ep, const struct received *message)
{
	const struct ol_cm_msg *msg = &message->msg;
	const bool datagram = msg->flags & OL_CM_DATAGRAM;
	struct ol_reason reason;

	/* Before fi_enable there is no answer, and the peer tries again. */
	if (msg->magic != OL_WIRE_MAGIC || !ep->pipeline ||
	    (msg->from.flags & (OL_NAME_SOCKET | OL_NAME_SECRET)) || !msg->from.incarnation)
		return false;
	/* A server's peers are known by IP address, and an answer over ud would not test that. */
	if (ep->options.socket_names && message->cm_link == ep->cm.fabric_link)
		return false;
	const struct ol_conn *conn = conn_of(ol_peer_find(ep, ol_peer_id(ep, &msg->from)));

	if (msg->type == OL_CM_REFUSE)
		on_refusal(ep, message);
	else if (msg->version != OL_WIRE_VERSION)
		refuse(ep, message, OL_REFUSE_VERSION);
	else if (message->fds.foreign)
		refuse(ep, message, OL_REFUSE_LINK);
	else if (!msg->to && !ep->options.socket_names)
		refuse(ep, message, OL_REFUSE_NO_SERVER);
	else if (msg->to && msg->to != ep->host.name.incarnation)
		refuse(ep, message, OL_REFUSE_STRANGER);
	else if (!ol_cm_msg_is_proved(ep, msg))
		refuse(ep, message, OL_REFUSE_KEY);
	else if (datagram != ep->options.datagram ||
		 ol_pipeline_config_agree(&ep->config, &msg->wire, &reason))
		refuse(ep, message, OL_REFUSE_PIPELINE);
	else if (ep->closing && (!conn || conn->state == OL_CONN_IDLE))
		refuse(ep, message, OL_REFUSE_CLOSING);
	else if (msg->type != OL_CM_CHALLENGE && conn && ol_delivery_bars(conn->peer, &msg->from))
		refuse(ep, message, OL_REFUSE_LOST);
	else if (msg->type == OL_CM_HELLO)
		challenge(ep, message, conn);
	else
		return true;
	return false;
}

static unsigned queue_limit(const struct received *message)
{
	return message->fds.reply < 0 ? QUEUED_MAX : ol_max(ol_ep_share(QUEUED_MAX), QUEUED_MIN);
}

static void cm_msg_arrived(struct ol_link_host *host, struct ol_link *link, const void *bytes,
			   size_t length, const struct ol_conn_fds *fds)
{
	struct ol_proto_ep *ep = ol_container_of(host, struct ol_proto_ep, host);
	struct received message = {.cm_link = link, .fds = OL_NO_FDS};
	struct received *queued = NULL;

	if (fds)
		message.fds = *fds;
	/* A later version's message may be longer. */
	if (length >= sizeof(message.msg)) {
		memcpy(&message.msg, bytes, sizeof(message.msg));
		if (screen(ep, &message) && ep->cm.queue_length < queue_limit(&message))
			queued = malloc(sizeof(*queued));
	}
	if (!queued) {
		ol_conn_fds_close(&message.fds);
		return;
	}
	*queued = message;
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
	ol_work_item_init(&ep->cm.work, process_next);
}

void ol_cm_choose_links(struct ol_proto_ep *ep)
{
	for (enum ol_link_kind kind = 0; kind < OL_LINK_KINDS; kind++) {
		struct ol_link *link = ep->links[kind];

		if (!link || !link->ops->send_cm_msg)
			continue;
		if (link->attr.local)
			ep->cm.local_link = link;
		else if (link->attr.by_ip)
			ep->cm.ip_link = link;
		else
			ep->cm.fabric_link = link;
	}
}

void ol_cm_stop(struct ol_proto_ep *ep)
{
	ol_work_item_cancel(&ep->cm.work);
	ol_list_for_each_safe(node, &ep->cm.queue)
		drop(ep, ol_container_of(node, struct received, node));
}

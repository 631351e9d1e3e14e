/* Acts on a peer's handshake messages. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/cm/cm.h"
#include "proto/cm/cm_msg.h"
#include "proto/cm/delivery.h"
#include "proto/core/flow.h"
#include "proto/core/trust.h"
#include "stats/stats.h"

/* Further ones are dropped, and come again. Those that hold descriptors count for the process. */
#define QUEUED_MAX 128
#define QUEUED_MIN 16
#define MTU_1024 3 /* as enum ibv_mtu */
#define EAGER_MAX (16 * OL_KIB)
/* A peer that answers this often and for this long, but not over the link, cannot be reached so. */
#define BROKEN_ACCEPTS 8
#define BROKEN_TIME (3 * OL_SECOND)

/* A message that waits for the chore, because acting on it may take slow calls. */
struct received {
	struct ol_list node;
	struct ol_link *cm_link;
	struct ol_conn_fds fds;
	struct ol_cm_msg msg;
};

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

/* Datagrams are never cut, and the longest does not fit a packet of 1024 bytes. */
static bool too_narrow(const struct ol_proto_ep *ep, enum ol_link_kind kind,
		       const struct ol_name *other)
{
	return kind == OL_LINK_UD && ep->options.datagram &&
	       ol_min(ep->host.name.mtu, other->mtu) <= MTU_1024;
}

static unsigned usable_links(const struct ol_proto_ep *ep, const struct received *message)
{
	unsigned links = 0;

	for (enum ol_link_kind kind = 0; kind < OL_LINK_KINDS; kind++) {
		const struct ol_link *link = ep->links[kind];

		if (link && ol_settings_allow(&ep->domain->settings, kind) &&
		    (kind != OL_LINK_SHM || message->cm_link == link) &&
		    !too_narrow(ep, kind, &message->msg.from) &&
		    link->ops->reaches(link, &message->msg.from))
			links |= 1U << kind;
	}
	return links;
}

static uint32_t epoch_of(const struct ol_peer *peer)
{
	return peer ? peer->remote_token : 0;
}

static void challenge(struct ol_proto_ep *ep, const struct received *message,
		      const struct ol_peer *peer)
{
	const struct ol_cm_msg *question = &message->msg;
	struct ol_cm_msg answer =
		ol_cm_msg_make(ep, OL_CM_CHALLENGE, &question->from, question->nonce);

	answer.cookie = ol_cookie_make(ep, question, epoch_of(peer));
	answer.links = (uint8_t)usable_links(ep, message);
	/* A half that exists already does not count against a link's limits again. */
	if (peer && peer->bottom)
		answer.links |= 1U << peer->link->kind;
	ol_cm_msg_send(ep, message->cm_link, &question->from, &answer, &OL_NO_FDS);
}

static void channel_failed(void *owner, int error, const char *cause)
{
	struct ol_peer *peer = owner;

	if (peer->handshake && peer->state != OL_CONN_FAILING)
		ol_handshake_switch(peer, cause);
	else
		ol_peer_fail(peer, error, "%s", cause);
}

/* These two step out of the baton. Meanwhile the peer can fail, but not go away. */

static bool create_half(struct ol_peer *peer, enum ol_link_kind kind)
{
	struct ol_handshake *handshake = peer->handshake;
	struct ol_progress *progress = &peer->ep->domain->progress;
	struct ol_link *link = peer->ep->links[kind];
	const struct ol_name name = peer->name;
	struct ol_channel *bottom = NULL;
	bool was_engine;

	/*
	 * Out of the idle state, in which a post would dial and an address's removal
	 * would free it.
	 */
	if (peer->state != OL_CONN_FAILING)
		peer->state = OL_CONN_HELLO_SENT;
	peer->link = link;
	handshake->param =
		(struct ol_conn_param){.token = (uint32_t)ol_random() | 1,
				       .flags = ol_trust_begin(peer) ? 0 : OL_CONN_NO_RDMA};
	handshake->fds.fd[0] = handshake->fds.fd[1] = -1;
	handshake->busy = true;
	ol_progress_unlock(progress, &was_engine);
	const int error =
		link->ops->create(link, &name, &handshake->param, &handshake->fds, &bottom);
	ol_progress_relock(progress, was_engine);
	handshake->busy = false;
	if (error) {
		ol_handshake_switch(peer, fi_strerror(-error));
		return false;
	}
	peer->bottom = bottom;
	peer->token = handshake->param.token;
	ol_flow_open(peer);
	return true;
}

static int open_stats(struct ol_peer *peer, const struct ol_cm_msg *msg)
{
	peer->stats = ol_stats_open_peer(peer->ep->stats, peer->link->kind);
	if (!peer->stats)
		return -FI_ENOMEM;
	peer->stats->incarnation = msg->from.incarnation;
	peer->stats->rank = msg->rank;
	peer->stats->lid = msg->from.lid;
	memcpy(peer->stats->gid, msg->from.gid, sizeof(peer->stats->gid));
	/* The host's name ends up in messages. */
	for (size_t i = 0; i + 1 < sizeof(msg->host) && msg->host[i]; i++)
		peer->stats->host[i] =
			msg->host[i] > ' ' && msg->host[i] <= '~' ? msg->host[i] : '?';
	return 0;
}

static bool join_half(struct ol_peer *peer, const struct received *message)
{
	const struct ol_cm_msg *msg = &message->msg;
	struct ol_progress *progress = &peer->ep->domain->progress;
	const struct ol_link_ops *link = peer->link->ops;
	struct ol_channel *top = NULL;
	bool was_engine;

	if (!ol_delivery_settle(peer, msg))
		return false;
	peer->handshake->busy = true;
	ol_progress_unlock(progress, &was_engine);
	int error = link->join(peer->bottom, &msg->param, &message->fds);
	ol_progress_relock(progress, was_engine);
	peer->handshake->busy = false;
	if (!error)
		error = open_stats(peer, msg);
	if (!error)
		error = ol_pipe_open(peer->ep->pipeline, peer->bottom, &msg->wire, peer->token,
				     msg->param.token, &top);
	if (!error) {
		top->owner = peer;
		top->deliver = ol_peer_deliver;
		top->fail = channel_failed;
		peer->channel = top;
		peer->heard = false;
		peer->remote_token = msg->param.token;
		ol_credit_set(peer, msg->credit_log);
		ol_trust_take_native_keys(peer, (msg->flags & OL_CM_NATIVE_KEYS) &&
							!(msg->param.flags & OL_CONN_NO_RDMA));
		peer->eager_max = ol_min(top->frame_max - OL_WIRE_HEADER_MAX, EAGER_MAX);
		error = link->start(peer->bottom);
	}
	if (error)
		ol_handshake_switch(peer, fi_strerror(-error));
	return !error;
}

static void note_answer(struct ol_peer *peer, struct received *message)
{
	peer->name = message->msg.from;
	if (message->fds.reply >= 0) {
		ol_fd_close(&peer->handshake->fds.reply);
		peer->handshake->fds.reply = message->fds.reply;
		message->fds.reply = -1;
	}
	peer->handshake->cm_link = message->cm_link;
	peer->handshake->local = message->cm_link->kind == OL_LINK_SHM;
	peer->handshake->heard_at = ol_now();
}

static void on_challenge(struct ol_peer *peer, struct received *message)
{
	const struct ol_settings *settings = &peer->ep->domain->settings;
	struct ol_handshake *handshake = peer->handshake;

	if (!handshake || handshake->nonce != message->msg.nonce)
		return;
	if (peer->state == OL_CONN_CONFIRM_SENT || peer->state == OL_CONN_PROBING)
		handshake->cookie = message->msg.cookie;
	if (peer->state != OL_CONN_HELLO_SENT || peer->bottom)
		return;
	note_answer(peer, message);
	if (ol_delivery_bars(peer, &peer->name)) {
		ol_delivery_refuse(peer);
		return;
	}
	if (ol_handshake_missed_shm(peer)) {
		ol_handshake_step(peer, OL_CONN_HELLO_SENT);
		return;
	}
	handshake->cookie = message->msg.cookie;

	handshake->refused_links = (uint8_t)~message->msg.links;

	/* With no descriptor left for the reply socket, shared memory cannot be offered. */
	if (handshake->fds.reply < 0)
		handshake->refused_links |= 1U << OL_LINK_SHM;

	const unsigned own = usable_links(peer->ep, message);
	const unsigned common = own & ~handshake->refused_links & ~handshake->failed_links;
	for (unsigned i = 0; i < settings->link_count; i++) {
		if (common & 1U << settings->links[i]) {
			if (create_half(peer, settings->links[i]))
				ol_handshake_step(peer, OL_CONN_CONFIRM_SENT);
			return;
		}
	}
	if (handshake->failed_links)
		ol_peer_fail(peer, FI_EHOSTUNREACH,
			     "every link to it has failed, the last with: %s",
			     handshake->last_cause);
	else
		ol_peer_fail(peer, FI_EHOSTUNREACH, "no link works at both ends");
}

static void accept_again(struct ol_peer *peer, const struct received *message)
{
	struct ol_cm_msg answer = ol_cm_msg_for(peer, OL_CM_ACCEPT, 0);
	struct ol_conn_fds fds = OL_NO_FDS;

	answer.link = peer->link->kind;
	answer.credit_log = ol_flow_credit_log(peer);
	answer.param.token = peer->token;
	if (peer->handshake) {
		answer.param = peer->handshake->param;
		fds = peer->handshake->fds;
		fds.reply = message->fds.reply;
		peer->handshake->heard_at = ol_now();
	}
	ol_cm_msg_send(peer->ep, message->cm_link, &message->msg.from, &answer, &fds);
}

/* Clears away what stands in the way of a fresh offer. False if ours is to be used instead. */
static bool make_way(struct ol_peer *peer, const struct ol_cm_msg *msg)
{
	if (peer->state == OL_CONN_READY) {
		peer->gone = peer->name.incarnation != msg->from.incarnation;
		if (msg->last_connection == ol_delivery_connection(peer))
			ol_delivery_acknowledge(peer, msg->last_received);
		ol_peer_fail(peer, FI_ECONNRESET, "it has restarted or dropped the connection");
	}
	if (peer->state == OL_CONN_FAILING) {
		ol_peer_tear_down(peer);
		return true;
	}
	if (!peer->bottom)
		return true;
	if (peer->state == OL_CONN_CONFIRM_SENT &&
	    ol_list_empty(&peer->handshake->switch_link.node)) {
		if (peer->link->kind == msg->link)
			return true;
		if (peer->ep->host.name.incarnation < msg->from.incarnation)
			return false;
	}
	ol_handshake_drop_half(peer);
	return true;
}

static void on_confirm(struct ol_proto_ep *ep, struct ol_peer *peer, struct received *message)
{
	const struct ol_cm_msg *msg = &message->msg;

	if (msg->link >= OL_LINK_KINDS || !msg->param.token)
		return;
	if (peer && peer->channel && peer->remote_token == msg->param.token) {
		accept_again(peer, message);
		return;
	}
	if (!ol_cookie_is_fresh(ep, msg, epoch_of(peer))) {
		challenge(ep, message, peer);
		return;
	}
	peer = ol_peer_get(ep, &msg->from, true);
	if (!peer || !make_way(peer, msg))
		return;
	const bool barred = ol_delivery_bars(peer, &msg->from);

	if (barred || (!peer->bottom && !(usable_links(ep, message) & 1U << msg->link))) {
		refuse(ep, message, barred ? OL_REFUSE_LOST : OL_REFUSE_LINK);
		ol_peer_resume(peer);
		return;
	}
	if (!ol_handshake_begin(peer))
		return;
	note_answer(peer, message);
	if ((peer->bottom || create_half(peer, msg->link)) && join_half(peer, message))
		ol_handshake_step(peer, OL_CONN_ACCEPT_SENT);
	else if (peer->state != OL_CONN_FAILING)
		refuse(ep, message, OL_REFUSE_LINK);
}

/* A late probe is no reason to give up the last link, nor one over which the peer is answering. */
static uint64_t probe_patience(const struct ol_peer *peer, const struct received *message)
{
	const unsigned others = usable_links(peer->ep, message) &
				~(peer->handshake->failed_links | peer->handshake->refused_links |
				  1U << peer->link->kind);

	return others && message->cm_link != peer->link ? BROKEN_TIME
							: peer->ep->domain->settings.peer_timeout;
}

static void on_accept(struct ol_peer *peer, struct received *message)
{
	const struct ol_cm_msg *msg = &message->msg;
	struct ol_handshake *handshake = peer->handshake;

	if (!handshake || !peer->bottom || msg->echo != peer->token || !msg->param.token ||
	    peer->state == OL_CONN_FAILING || !ol_list_empty(&handshake->switch_link.node))
		return;
	note_answer(peer, message);
	if (peer->state == OL_CONN_CONFIRM_SENT && !join_half(peer, message))
		return;
	if (peer->remote_token != msg->param.token) {
		/* We joined an offer that it has since withdrawn. */
		ol_progress_defer(&peer->ep->domain->progress, &handshake->switch_link);
	} else if (peer->state != OL_CONN_PROBING) {
		handshake->probed_at = ol_now();
		ol_handshake_step(peer, OL_CONN_PROBING);
	} else if (++handshake->accepts >= BROKEN_ACCEPTS &&
		   ol_now() > handshake->probed_at + probe_patience(peer, message)) {
		ol_handshake_switch(peer, "a probe was not answered");
	}
}

static struct ol_peer *who_asked(const struct ol_proto_ep *ep, uint64_t nonce)
{
	ol_for_each_peer(peer, ep)
		if (peer->handshake ? peer->handshake->nonce == nonce
				    : peer->state == OL_CONN_READY && peer->token == nonce)
			return peer;
	return NULL;
}

static void fail_for_loss(struct ol_peer *peer)
{
	ol_peer_fail(peer, FI_ECONNREFUSED,
		     "a message from it was lost, so it has given this process up");
}

static void fail_for_version(struct ol_peer *peer, unsigned version)
{
	char cause[64];

	snprintf(cause, sizeof(cause), "it speaks wire version %u, and this side %u", version,
		 OL_WIRE_VERSION);
	ol_peer_fail_with(peer, FI_ECONNREFUSED, cause, "install one release of onload everywhere");
}

/* Refusals carry no proof; the nonce shows that the sender saw our message. */
static void on_refusal(struct ol_proto_ep *ep, const struct received *message)
{
	const struct ol_cm_msg *msg = &message->msg;
	struct ol_peer *peer = who_asked(ep, msg->nonce);
	struct ol_reason reason = {"its endpoint is of another type"};

	if (peer && peer->state == OL_CONN_READY && msg->refusal == OL_REFUSE_STRANGER) {
		peer->gone = true;
		ol_peer_fail(peer, FI_ECONNRESET, "another process has taken its address");
	}
	if (peer && msg->version == OL_WIRE_VERSION && msg->refusal == OL_REFUSE_LOST)
		fail_for_loss(peer);
	if (!peer || (peer->state != OL_CONN_HELLO_SENT && peer->state != OL_CONN_CONFIRM_SENT))
		return;
	if (msg->version != OL_WIRE_VERSION) {
		fail_for_version(peer, msg->version);
	} else if (message->cm_link->kind == OL_LINK_SHM &&
		   (message->fds.foreign || (msg->from.incarnation != peer->name.incarnation &&
					     !(peer->name.flags & OL_NAME_SOCKET)))) {
		/* The socket here is another user's, or another endpoint's with an equal address.
		 */
		peer->handshake->remote = true;
		peer->handshake->local = false;
	} else if (msg->refusal == OL_REFUSE_LINK) {
		if (peer->bottom)
			ol_handshake_switch(peer, "the peer cannot use it");
	} else if (msg->refusal == OL_REFUSE_KEY) {
		ol_peer_fail(peer, FI_EKEYREJECTED, "its FI_ONLOAD_JOB_KEY is not this side's");
	} else if (msg->refusal == OL_REFUSE_NO_SERVER) {
		ol_peer_fail_with(peer, FI_ECONNREFUSED, "it has an opaque name",
				  "open both endpoints with the same addr_format");
	} else if (msg->refusal == OL_REFUSE_PIPELINE) {
		ol_pipeline_config_agree(&ep->config, &msg->wire, &reason);
		ol_peer_fail_with(peer, FI_ECONNREFUSED, reason.text,
				  "give both the same endpoint type and FI_ONLOAD_PIPELINE");
	} else {
		ol_peer_fail(peer, FI_ECONNREFUSED, "it has closed, or its process has ended");
	}
}

static void on_reset(struct ol_peer *peer, const struct ol_cm_msg *msg)
{
	if (msg->echo != peer->token || peer->state != OL_CONN_READY)
		return;
	ol_delivery_acknowledge(peer, msg->last_received);
	if (msg->refusal == OL_REFUSE_LOST)
		fail_for_loss(peer);
	else
		ol_peer_fail(peer, FI_ECONNRESET, "it has dropped the connection");
}

static void drop(struct ol_proto_ep *ep, struct received *message)
{
	ol_list_unlink(&message->node);
	ep->cm_queue_length--;
	ol_conn_fds_close(&message->fds);
	free(message);
}

static void act_on(struct ol_proto_ep *ep, struct received *message)
{
	const struct ol_cm_msg *msg = &message->msg;
	struct ol_peer *peer = ol_peer_find(ep, ol_peer_id(ep, &msg->from));

	if (msg->type == OL_CM_CONFIRM)
		on_confirm(ep, peer, message);
	else if (peer && msg->type == OL_CM_CHALLENGE)
		on_challenge(peer, message);
	else if (peer && msg->type == OL_CM_ACCEPT)
		on_accept(peer, message);
	else if (peer && msg->type == OL_CM_RESET)
		on_reset(peer, msg);
}

static void process_next(struct ol_work_item *work_item)
{
	struct ol_proto_ep *ep = ol_container_of(work_item, struct ol_proto_ep, cm_work);
	struct received *message = ol_list_first(&ep->cm_queue, struct received, node);

	act_on(ep, message);
	drop(ep, message);
	if (ep->cm_queue_length)
		ol_progress_defer(&ep->domain->progress, work_item);
	else
		ol_work_item_cancel(work_item);
}

/* Deals with all that needs no state. True if the message must be queued. */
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
	if (ep->options.socket_names && message->cm_link->kind == OL_LINK_UD)
		return false;
	const struct ol_peer *peer = ol_peer_find(ep, ol_peer_id(ep, &msg->from));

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
	else if (ep->closing && (!peer || peer->state == OL_CONN_IDLE))
		refuse(ep, message, OL_REFUSE_CLOSING);
	else if (msg->type != OL_CM_CHALLENGE && ol_delivery_bars(peer, &msg->from))
		refuse(ep, message, OL_REFUSE_LOST);
	else if (msg->type == OL_CM_HELLO)
		challenge(ep, message, peer);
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
	/* A later version's may be longer. */
	if (length >= sizeof(message.msg)) {
		memcpy(&message.msg, bytes, sizeof(message.msg));
		if (screen(ep, &message) && ep->cm_queue_length < queue_limit(&message))
			queued = malloc(sizeof(*queued));
	}
	if (!queued) {
		ol_conn_fds_close(&message.fds);
		return;
	}
	*queued = message;
	ol_list_append(&ep->cm_queue, &queued->node);
	ep->cm_queue_length++;
	ol_progress_defer(&ep->domain->progress, &ep->cm_work);
}

void ol_cm_init(struct ol_proto_ep *ep)
{
	const uint64_t secret[] = {ol_random(), ol_random()};

	memcpy(ep->cookie_secret, secret, sizeof(ep->cookie_secret));
	ep->host.cm_msg_arrived = cm_msg_arrived;
	ol_list_init(&ep->cm_queue);
	ol_list_init(&ep->queued_connects);
	ol_work_item_init(&ep->cm_work, process_next);
}

void ol_cm_stop(struct ol_proto_ep *ep)
{
	ol_work_item_cancel(&ep->cm_work);
	ol_list_for_each_safe(node, &ep->cm_queue)
		drop(ep, ol_container_of(node, struct received, node));
}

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
	struct ol_link *carrier;
	struct ol_offer_fds fds;
	struct ol_greeting greeting;
};

static void refuse(struct ol_port *port, const struct received *message, enum ol_refusal refusal)
{
	const struct ol_greeting *question = &message->greeting;
	struct ol_greeting answer =
		ol_greeting_make(port, OL_GREET_REFUSE, &question->from, question->nonce);

	if (question->type != OL_GREET_HELLO && question->type != OL_GREET_CONFIRM &&
	    !(question->type == OL_GREET_ACCEPT && refusal == OL_REFUSE_LOST))
		return;
	answer.refusal = refusal;
	ol_greeting_send(port, message->carrier, &question->from, &answer, NULL);
}

/* Datagrams are never cut, and the longest does not fit a packet of 1024 bytes. */
static bool too_narrow(const struct ol_port *port, enum ol_link_kind kind,
		       const struct ol_name *other)
{
	return kind == OL_LINK_UD && port->options.datagram &&
	       ol_min(port->host.name.mtu, other->mtu) <= MTU_1024;
}

static unsigned usable_links(const struct ol_port *port, const struct received *message)
{
	unsigned links = 0;

	for (enum ol_link_kind kind = 0; kind < OL_LINK_KINDS; kind++) {
		const struct ol_link *link = port->links[kind];

		if (link && ol_settings_allow(&port->core->settings, kind) &&
		    (kind != OL_LINK_SHM || message->carrier == link) &&
		    !too_narrow(port, kind, &message->greeting.from) &&
		    link->ops->reaches(link, &message->greeting.from))
			links |= 1U << kind;
	}
	return links;
}

static uint32_t epoch_of(const struct ol_peer *peer)
{
	return peer ? peer->remote_token : 0;
}

static void challenge(struct ol_port *port, const struct received *message,
		      const struct ol_peer *peer)
{
	const struct ol_greeting *question = &message->greeting;
	struct ol_greeting answer =
		ol_greeting_make(port, OL_GREET_CHALLENGE, &question->from, question->nonce);

	answer.cookie = ol_cookie_make(port, question, epoch_of(peer));
	answer.links = (uint8_t)usable_links(port, message);
	/* A half that exists already does not count against a link's limits again. */
	if (peer && peer->bottom)
		answer.links |= 1U << peer->link->kind;
	ol_greeting_send(port, message->carrier, &question->from, &answer, &OL_NO_FDS);
}

static void channel_failed(void *owner, int error, const char *cause)
{
	struct ol_peer *peer = owner;

	if (peer->handshake && peer->state != OL_PEER_FAILING)
		ol_handshake_switch(peer, cause);
	else
		ol_peer_fail(peer, error, "%s", cause);
}

/* These two step out of the baton. Meanwhile the peer can fail, but not go away. */

static bool create_half(struct ol_peer *peer, enum ol_link_kind kind)
{
	struct ol_handshake *handshake = peer->handshake;
	struct ol_task *task = &peer->port->core->task;
	struct ol_link *link = peer->port->links[kind];
	const struct ol_name name = peer->name;
	struct ol_channel *bottom = NULL;
	bool was_engine;

	/*
	 * Out of the idle state, in which a post would dial and an address's removal
	 * would free it.
	 */
	if (peer->state != OL_PEER_FAILING)
		peer->state = OL_PEER_DIALLING;
	peer->link = link;
	handshake->offer = (struct ol_offer){.token = (uint32_t)ol_random() | 1,
					     .flags = ol_trust_begin(peer) ? 0 : OL_OFFER_NO_RDMA};
	handshake->fds.fd[0] = handshake->fds.fd[1] = -1;
	handshake->busy = true;
	ol_task_step_out(task, &was_engine);
	const int error =
		link->ops->create(link, &name, &handshake->offer, &handshake->fds, &bottom);
	ol_task_step_in(task, was_engine);
	handshake->busy = false;
	if (error) {
		ol_handshake_switch(peer, fi_strerror(-error));
		return false;
	}
	peer->bottom = bottom;
	peer->token = handshake->offer.token;
	ol_throttle_admit(peer);
	return true;
}

static int open_stats(struct ol_peer *peer, const struct ol_greeting *greeting)
{
	peer->stats = ol_stats_open_peer(peer->port->stats, peer->link->kind);
	if (!peer->stats)
		return -FI_ENOMEM;
	peer->stats->incarnation = greeting->from.incarnation;
	peer->stats->rank = greeting->rank;
	peer->stats->lid = greeting->from.lid;
	memcpy(peer->stats->gid, greeting->from.gid, sizeof(peer->stats->gid));
	/* The host's name ends up in messages. */
	for (size_t i = 0; i + 1 < sizeof(greeting->host) && greeting->host[i]; i++)
		peer->stats->host[i] = greeting->host[i] > ' ' && greeting->host[i] <= '~'
					       ? greeting->host[i]
					       : '?';
	return 0;
}

static bool join_half(struct ol_peer *peer, const struct received *message)
{
	const struct ol_greeting *greeting = &message->greeting;
	struct ol_task *task = &peer->port->core->task;
	const struct ol_link_ops *link = peer->link->ops;
	struct ol_channel *top = NULL;
	bool was_engine;

	if (!ol_delivery_settle(peer, greeting))
		return false;
	peer->handshake->busy = true;
	ol_task_step_out(task, &was_engine);
	int error = link->join(peer->bottom, &greeting->offer, &message->fds);
	ol_task_step_in(task, was_engine);
	peer->handshake->busy = false;
	if (!error)
		error = open_stats(peer, greeting);
	if (!error)
		error = ol_pipe_open(peer->port->pipeline, peer->bottom, &greeting->terms,
				     peer->token, greeting->offer.token, &top);
	if (!error) {
		top->owner = peer;
		top->deliver = ol_peer_deliver;
		top->fail = channel_failed;
		peer->channel = top;
		peer->heard = false;
		peer->remote_token = greeting->offer.token;
		ol_allowance_set(peer, greeting->allowance);
		ol_trust_take_native_keys(peer,
					  (greeting->flags & OL_GREET_NATIVE_KEYS) &&
						  !(greeting->offer.flags & OL_OFFER_NO_RDMA));
		peer->eager_max = ol_min(top->frame_max - OL_WIRE_HEADER_MAX, EAGER_MAX);
		error = link->start(peer->bottom);
	}
	if (error)
		ol_handshake_switch(peer, fi_strerror(-error));
	return !error;
}

static void note_answer(struct ol_peer *peer, struct received *message)
{
	peer->name = message->greeting.from;
	if (message->fds.reply >= 0) {
		ol_fd_close(&peer->handshake->fds.reply);
		peer->handshake->fds.reply = message->fds.reply;
		message->fds.reply = -1;
	}
	peer->handshake->carrier = message->carrier;
	peer->handshake->local = message->carrier->kind == OL_LINK_SHM;
	peer->handshake->heard_at = ol_now();
}

static void on_challenge(struct ol_peer *peer, struct received *message)
{
	const struct ol_settings *settings = &peer->port->core->settings;
	struct ol_handshake *handshake = peer->handshake;

	if (!handshake || handshake->nonce != message->greeting.nonce)
		return;
	if (peer->state == OL_PEER_CONFIRMING || peer->state == OL_PEER_PROBING)
		handshake->cookie = message->greeting.cookie;
	if (peer->state != OL_PEER_DIALLING || peer->bottom)
		return;
	note_answer(peer, message);
	if (ol_delivery_bars(peer, &peer->name)) {
		ol_delivery_refuse(peer);
		return;
	}
	if (ol_handshake_missed_shm(peer)) {
		ol_handshake_step(peer, OL_PEER_DIALLING);
		return;
	}
	handshake->cookie = message->greeting.cookie;

	handshake->refused_links = (uint8_t)~message->greeting.links;

	/* With no descriptor left for the reply socket, shared memory cannot be offered. */
	if (handshake->fds.reply < 0)
		handshake->refused_links |= 1U << OL_LINK_SHM;

	const unsigned own = usable_links(peer->port, message);
	const unsigned common = own & ~handshake->refused_links & ~handshake->failed_links;
	for (unsigned i = 0; i < settings->link_count; i++) {
		if (common & 1U << settings->links[i]) {
			if (create_half(peer, settings->links[i]))
				ol_handshake_step(peer, OL_PEER_CONFIRMING);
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
	struct ol_greeting answer = ol_greeting_for(peer, OL_GREET_ACCEPT, 0);
	struct ol_offer_fds fds = OL_NO_FDS;

	answer.link = peer->link->kind;
	answer.allowance = ol_throttle_allowance(peer);
	answer.offer.token = peer->token;
	if (peer->handshake) {
		answer.offer = peer->handshake->offer;
		fds = peer->handshake->fds;
		fds.reply = message->fds.reply;
		peer->handshake->heard_at = ol_now();
	}
	ol_greeting_send(peer->port, message->carrier, &message->greeting.from, &answer, &fds);
}

/* Clears away what stands in the way of a fresh offer. False if ours is to be used instead. */
static bool make_way(struct ol_peer *peer, const struct ol_greeting *greeting)
{
	if (peer->state == OL_PEER_READY) {
		peer->gone = peer->name.incarnation != greeting->from.incarnation;
		if (greeting->last_connection == ol_delivery_connection(peer))
			ol_delivery_acknowledge(peer, greeting->last_received);
		ol_peer_fail(peer, FI_ECONNRESET, "it has restarted or dropped the connection");
	}
	if (peer->state == OL_PEER_FAILING) {
		ol_peer_tear_down(peer);
		return true;
	}
	if (!peer->bottom)
		return true;
	if (peer->state == OL_PEER_CONFIRMING &&
	    ol_list_empty(&peer->handshake->switch_link.node)) {
		if (peer->link->kind == greeting->link)
			return true;
		if (peer->port->host.name.incarnation < greeting->from.incarnation)
			return false;
	}
	ol_handshake_drop_half(peer);
	return true;
}

static void on_confirm(struct ol_port *port, struct ol_peer *peer, struct received *message)
{
	const struct ol_greeting *greeting = &message->greeting;

	if (greeting->link >= OL_LINK_KINDS || !greeting->offer.token)
		return;
	if (peer && peer->channel && peer->remote_token == greeting->offer.token) {
		accept_again(peer, message);
		return;
	}
	if (!ol_cookie_is_fresh(port, greeting, epoch_of(peer))) {
		challenge(port, message, peer);
		return;
	}
	peer = ol_peer_get(port, &greeting->from, true);
	if (!peer || !make_way(peer, greeting))
		return;
	const bool barred = ol_delivery_bars(peer, &greeting->from);

	if (barred || (!peer->bottom && !(usable_links(port, message) & 1U << greeting->link))) {
		refuse(port, message, barred ? OL_REFUSE_LOST : OL_REFUSE_LINK);
		ol_peer_resume(peer);
		return;
	}
	if (!ol_handshake_begin(peer))
		return;
	note_answer(peer, message);
	if ((peer->bottom || create_half(peer, greeting->link)) && join_half(peer, message))
		ol_handshake_step(peer, OL_PEER_JOINED);
	else if (peer->state != OL_PEER_FAILING)
		refuse(port, message, OL_REFUSE_LINK);
}

/* A late probe is no reason to give up the last link, nor one over which the peer is answering. */
static uint64_t probe_patience(const struct ol_peer *peer, const struct received *message)
{
	const unsigned others = usable_links(peer->port, message) &
				~(peer->handshake->failed_links | peer->handshake->refused_links |
				  1U << peer->link->kind);

	return others && message->carrier != peer->link ? BROKEN_TIME
							: peer->port->core->settings.peer_timeout;
}

static void on_accept(struct ol_peer *peer, struct received *message)
{
	const struct ol_greeting *greeting = &message->greeting;
	struct ol_handshake *handshake = peer->handshake;

	if (!handshake || !peer->bottom || greeting->echo != peer->token ||
	    !greeting->offer.token || peer->state == OL_PEER_FAILING ||
	    !ol_list_empty(&handshake->switch_link.node))
		return;
	note_answer(peer, message);
	if (peer->state == OL_PEER_CONFIRMING && !join_half(peer, message))
		return;
	if (peer->remote_token != greeting->offer.token) {
		/* We joined an offer that it has since withdrawn. */
		ol_task_defer(&peer->port->core->task, &handshake->switch_link);
	} else if (peer->state != OL_PEER_PROBING) {
		handshake->probed_at = ol_now();
		ol_handshake_step(peer, OL_PEER_PROBING);
	} else if (++handshake->accepts >= BROKEN_ACCEPTS &&
		   ol_now() > handshake->probed_at + probe_patience(peer, message)) {
		ol_handshake_switch(peer, "a probe was not answered");
	}
}

static struct ol_peer *who_asked(const struct ol_port *port, uint64_t nonce)
{
	ol_for_each_peer(peer, port)
		if (peer->handshake ? peer->handshake->nonce == nonce
				    : peer->state == OL_PEER_READY && peer->token == nonce)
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
static void on_refusal(struct ol_port *port, const struct received *message)
{
	const struct ol_greeting *greeting = &message->greeting;
	struct ol_peer *peer = who_asked(port, greeting->nonce);
	struct ol_reason reason = {"its endpoint is of another type"};

	if (peer && peer->state == OL_PEER_READY && greeting->refusal == OL_REFUSE_STRANGER) {
		peer->gone = true;
		ol_peer_fail(peer, FI_ECONNRESET, "another process has taken its address");
	}
	if (peer && greeting->version == OL_WIRE_VERSION && greeting->refusal == OL_REFUSE_LOST)
		fail_for_loss(peer);
	if (!peer || (peer->state != OL_PEER_DIALLING && peer->state != OL_PEER_CONFIRMING))
		return;
	if (greeting->version != OL_WIRE_VERSION) {
		fail_for_version(peer, greeting->version);
	} else if (message->carrier->kind == OL_LINK_SHM &&
		   (message->fds.foreign || (greeting->from.incarnation != peer->name.incarnation &&
					     !(peer->name.flags & OL_NAME_SOCKET)))) {
		/* The socket here is another user's, or another endpoint's with an equal address.
		 */
		peer->handshake->remote = true;
		peer->handshake->local = false;
	} else if (greeting->refusal == OL_REFUSE_LINK) {
		if (peer->bottom)
			ol_handshake_switch(peer, "the peer cannot use it");
	} else if (greeting->refusal == OL_REFUSE_KEY) {
		ol_peer_fail(peer, FI_EKEYREJECTED, "its FI_ONLOAD_JOB_KEY is not this side's");
	} else if (greeting->refusal == OL_REFUSE_NO_SERVER) {
		ol_peer_fail_with(peer, FI_ECONNREFUSED, "it has an opaque name",
				  "open both endpoints with the same addr_format");
	} else if (greeting->refusal == OL_REFUSE_TERMS) {
		ol_recipe_agree(&port->recipe, &greeting->terms, &reason);
		ol_peer_fail_with(peer, FI_ECONNREFUSED, reason.text,
				  "give both the same endpoint type and FI_ONLOAD_PIPELINE");
	} else {
		ol_peer_fail(peer, FI_ECONNREFUSED, "it has closed, or its process has ended");
	}
}

static void on_reset(struct ol_peer *peer, const struct ol_greeting *greeting)
{
	if (greeting->echo != peer->token || peer->state != OL_PEER_READY)
		return;
	ol_delivery_acknowledge(peer, greeting->last_received);
	if (greeting->refusal == OL_REFUSE_LOST)
		fail_for_loss(peer);
	else
		ol_peer_fail(peer, FI_ECONNRESET, "it has dropped the connection");
}

static void drop(struct ol_port *port, struct received *message)
{
	ol_list_unlink(&message->node);
	port->greeting_count--;
	ol_offer_fds_close(&message->fds);
	free(message);
}

static void act_on(struct ol_port *port, struct received *message)
{
	const struct ol_greeting *greeting = &message->greeting;
	struct ol_peer *peer = ol_peer_find(port, ol_peer_id(port, &greeting->from));

	if (greeting->type == OL_GREET_CONFIRM)
		on_confirm(port, peer, message);
	else if (peer && greeting->type == OL_GREET_CHALLENGE)
		on_challenge(peer, message);
	else if (peer && greeting->type == OL_GREET_ACCEPT)
		on_accept(peer, message);
	else if (peer && greeting->type == OL_GREET_RESET)
		on_reset(peer, greeting);
}

static void greet(struct ol_chore *chore)
{
	struct ol_port *port = ol_container_of(chore, struct ol_port, greeter);
	struct received *message = ol_list_first(&port->greetings, struct received, node);

	act_on(port, message);
	drop(port, message);
	if (port->greeting_count)
		ol_task_defer(&port->core->task, chore);
	else
		ol_chore_cancel(chore);
}

/* Deals with all that needs no state. True if the message must be queued. */
static bool screen(struct ol_port *port, const struct received *message)
{
	const struct ol_greeting *greeting = &message->greeting;
	const bool datagram = greeting->flags & OL_GREET_DATAGRAM;
	struct ol_reason reason;

	/* Before fi_enable there is no answer, and the peer tries again. */
	if (greeting->magic != OL_WIRE_MAGIC || !port->pipeline ||
	    (greeting->from.flags & (OL_NAME_SOCKET | OL_NAME_SECRET)) ||
	    !greeting->from.incarnation)
		return false;
	/* A server's peers are known by IP address, and an answer over ud would not test that. */
	if (port->options.socket_names && message->carrier->kind == OL_LINK_UD)
		return false;
	const struct ol_peer *peer = ol_peer_find(port, ol_peer_id(port, &greeting->from));

	if (greeting->type == OL_GREET_REFUSE)
		on_refusal(port, message);
	else if (greeting->version != OL_WIRE_VERSION)
		refuse(port, message, OL_REFUSE_VERSION);
	else if (message->fds.foreign)
		refuse(port, message, OL_REFUSE_LINK);
	else if (!greeting->to && !port->options.socket_names)
		refuse(port, message, OL_REFUSE_NO_SERVER);
	else if (greeting->to && greeting->to != port->host.name.incarnation)
		refuse(port, message, OL_REFUSE_STRANGER);
	else if (!ol_greeting_is_proved(port, greeting))
		refuse(port, message, OL_REFUSE_KEY);
	else if (datagram != port->options.datagram ||
		 ol_recipe_agree(&port->recipe, &greeting->terms, &reason))
		refuse(port, message, OL_REFUSE_TERMS);
	else if (port->closing && (!peer || peer->state == OL_PEER_IDLE))
		refuse(port, message, OL_REFUSE_CLOSING);
	else if (greeting->type != OL_GREET_CHALLENGE && ol_delivery_bars(peer, &greeting->from))
		refuse(port, message, OL_REFUSE_LOST);
	else if (greeting->type == OL_GREET_HELLO)
		challenge(port, message, peer);
	else
		return true;
	return false;
}

static unsigned queue_limit(const struct received *message)
{
	return message->fds.reply < 0 ? QUEUED_MAX : ol_max(ol_port_share(QUEUED_MAX), QUEUED_MIN);
}

static void contacted(struct ol_link_host *host, struct ol_link *link, const void *bytes,
		      size_t length, const struct ol_offer_fds *fds)
{
	struct ol_port *port = ol_container_of(host, struct ol_port, host);
	struct received message = {.carrier = link, .fds = OL_NO_FDS};
	struct received *queued = NULL;

	if (fds)
		message.fds = *fds;
	/* A later version's may be longer. */
	if (length >= sizeof(message.greeting)) {
		memcpy(&message.greeting, bytes, sizeof(message.greeting));
		if (screen(port, &message) && port->greeting_count < queue_limit(&message))
			queued = malloc(sizeof(*queued));
	}
	if (!queued) {
		ol_offer_fds_close(&message.fds);
		return;
	}
	*queued = message;
	ol_list_append(&port->greetings, &queued->node);
	port->greeting_count++;
	ol_task_defer(&port->core->task, &port->greeter);
}

void ol_answer_init(struct ol_port *port)
{
	const uint64_t secret[] = {ol_random(), ol_random()};

	memcpy(port->cookie_secret, secret, sizeof(port->cookie_secret));
	port->host.contacted = contacted;
	ol_list_init(&port->greetings);
	ol_list_init(&port->waiting_dials);
	ol_chore_init(&port->greeter, greet);
}

void ol_answer_stop(struct ol_port *port)
{
	ol_chore_cancel(&port->greeter);
	ol_list_for_each_safe(node, &port->greetings)
		drop(port, ol_container_of(node, struct received, node));
}

#include "proto/cm/cm_msg.h"

#include <sodium.h>
#include <stdlib.h>

#include "proto/core/flow.h"
#include "stats/stats.h"

#define COOKIE_PERIOD (8 * OL_SECOND)

_Static_assert(sizeof(((struct ol_proto_ep *)0)->cm.cookie_secret) == crypto_shorthash_KEYBYTES,
	       "size");

/* sodium_init is not called, because it aborts without randomness. The hashes work without it. */
bool ol_job_key_read(uint8_t key[OL_JOB_KEY_SIZE])
{
	/* The key is not a libfabric parameter, because those are printed and logged. */
	const char *text = secure_getenv("FI_ONLOAD_JOB_KEY");

	memset(key, 0, OL_JOB_KEY_SIZE);
	if (!text || !*text)
		return false;
	crypto_generichash(key, OL_JOB_KEY_SIZE, (const uint8_t *)text, strlen(text), NULL, 0);
	return true;
}

struct ol_cm_msg ol_cm_msg_make(const struct ol_proto_ep *ep, enum ol_cm_msg_type type,
				const struct ol_name *to, uint64_t nonce)
{
	const struct ol_identity *identity = ol_stats_identity();
	struct ol_cm_msg msg = {
		.magic = OL_WIRE_MAGIC,
		.version = OL_WIRE_VERSION,
		.type = type,
		.from = ep->host.name,
		.nonce = nonce,
		.to = to->flags & OL_NAME_SOCKET ? 0 : to->incarnation,
		.rank = identity->rank,
		.flags = (ol_ep_has_native_keys(ep) ? OL_CM_NATIVE_KEYS : 0) |
			 (ep->options.datagram ? OL_CM_DATAGRAM : 0),
		.wire = ep->config.wire,
		.rails = ep->host.rails,
	};

	for (unsigned i = 0; i < ep->domain->settings.link_count; i++)
		msg.allowed |= 1U << ep->domain->settings.links[i];
	memcpy(msg.host, identity->host, sizeof(msg.host));
	return msg;
}

struct ol_cm_msg ol_cm_msg_for(const struct ol_peer *peer, enum ol_cm_msg_type type, uint64_t nonce)
{
	struct ol_cm_msg msg = ol_cm_msg_make(peer->ep, type, &peer->name, nonce);

	const struct ol_session *session = &ol_peer_root(peer)->session;

	if (!peer->conn.link || !peer->conn.link->serves_regions)
		msg.flags &= ~OL_CM_NATIVE_KEYS;
	if (peer->recovery && peer->recovery->planned)
		msg.flags |= OL_CM_RETURNING;
	msg.session = session->id;
	msg.remote_session = session->remote_id;
	msg.frames_taken = session->replay.taken;
	msg.lane = peer->parent ? 1 + peer->lane : 0;
	msg.echo = peer->conn.remote_token;
	msg.last_connection = peer->delivery.connection;
	msg.last_received = peer->delivery.received;
	return msg;
}

struct ol_cm_msg ol_cm_msg_with_param(const struct ol_peer *peer, enum ol_cm_msg_type type,
				      uint64_t nonce)
{
	struct ol_cm_msg msg = ol_cm_msg_for(peer, type, nonce);

	msg.link = peer->conn.path.kind;
	msg.link_rail = peer->conn.path.local;
	msg.remote_rail = peer->conn.path.remote;
	msg.credit_log = ol_flow_credit_log(peer);
	msg.param.token = peer->conn.token;
	return msg;
}

static void prove(const struct ol_proto_ep *ep, const struct ol_secret *secret,
		  const struct ol_cm_msg *msg, uint8_t *proof)
{
	uint8_t key[OL_JOB_KEY_SIZE + sizeof(*secret)];
	struct ol_cm_msg proved = *msg;

	memset(proved.proof, 0, sizeof(proved.proof));
	memcpy(mempcpy(key, ep->domain->job_key, OL_JOB_KEY_SIZE), secret, sizeof(*secret));
	crypto_generichash(proof, sizeof(msg->proof), (const uint8_t *)&proved, sizeof(proved), key,
			   sizeof(key));
}

/* NULL unless the application has inserted that name with its secret. */
static const struct ol_secret *secret_of(const struct ol_proto_ep *ep, const struct ol_name *name)
{
	const struct ol_av_table_entry *entry = ol_av_table_search(ep->av_table, name->incarnation);

	return entry && entry->secret.start ? &entry->secret : NULL;
}

int ol_cm_msg_send(const struct ol_proto_ep *ep, struct ol_link *cm_link, const struct ol_name *to,
		   struct ol_cm_msg *msg, const struct ol_conn_fds *fds)
{
	msg->rail = msg->type == OL_CM_REFUSE ? 0 : cm_link->rail;
	/*
	 * A refusal carries no proof: it may go to anyone, who could test guesses of the key
	 * against it.
	 */
	if (msg->type != OL_CM_REFUSE) {
		const struct ol_secret *theirs = secret_of(ep, to);

		prove(ep, theirs ? theirs : &ep->secret, msg, msg->proof);
	}
	return cm_link->ops->send_cm_msg(
		cm_link, to, msg, ol_rails_are_single(&msg->rails) ? OL_CM_MSG_MIN : sizeof(*msg),
		fds);
}

static bool is_proved_by(const struct ol_proto_ep *ep, const struct ol_secret *secret,
			 const struct ol_cm_msg *msg)
{
	uint8_t proof[sizeof(msg->proof)];

	if (!secret)
		return false;
	prove(ep, secret, msg, proof);
	return !sodium_memcmp(proof, msg->proof, sizeof(proof));
}

bool ol_cm_msg_is_proved(const struct ol_proto_ep *ep, const struct ol_cm_msg *msg)
{
	return is_proved_by(ep, &ep->secret, msg) ||
	       is_proved_by(ep, secret_of(ep, &msg->from), msg);
}

static uint64_t cookie_for(const struct ol_proto_ep *ep, const struct ol_cm_msg *msg,
			   uint32_t epoch, uint64_t period)
{
	const struct {
		struct ol_name from;
		uint64_t nonce;
		uint64_t epoch;
		uint64_t period;
	} input = {msg->from, msg->nonce, epoch, period};
	uint64_t cookie;

	crypto_shorthash((uint8_t *)&cookie, (const uint8_t *)&input, sizeof(input),
			 ep->cm.cookie_secret);
	return cookie;
}

uint64_t ol_cookie_make(const struct ol_proto_ep *ep, const struct ol_cm_msg *question,
			uint32_t epoch)
{
	return cookie_for(ep, question, epoch, ol_now() / COOKIE_PERIOD);
}

bool ol_cookie_is_fresh(const struct ol_proto_ep *ep, const struct ol_cm_msg *answer,
			uint32_t epoch)
{
	const uint64_t period = ol_now() / COOKIE_PERIOD;

	return answer->cookie == cookie_for(ep, answer, epoch, period) ||
	       answer->cookie == cookie_for(ep, answer, epoch, period - 1);
}

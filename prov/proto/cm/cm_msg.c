#include "proto/cm/cm_msg.h"

#include <sodium.h>
#include <stdlib.h>

#include "stats/stats.h"

#define COOKIE_PERIOD (8 * OL_SECOND)

_Static_assert(sizeof(((struct ol_port *)0)->cookie_secret) == crypto_shorthash_KEYBYTES, "size");

/* No sodium_init, which aborts without randomness. The hashes need it only to pick faster code. */
bool ol_job_key_read(uint8_t key[OL_JOB_KEY_SIZE])
{
	/* Not a libfabric parameter, because those are printed and logged. */
	const char *text = secure_getenv("FI_ONLOAD_JOB_KEY");

	memset(key, 0, OL_JOB_KEY_SIZE);
	if (!text || !*text)
		return false;
	crypto_generichash(key, OL_JOB_KEY_SIZE, (const uint8_t *)text, strlen(text), NULL, 0);
	return true;
}

struct ol_greeting ol_greeting_make(const struct ol_port *port, enum ol_greeting_type type,
				    const struct ol_name *to, uint64_t nonce)
{
	const struct ol_identity *identity = ol_stats_identity();
	struct ol_greeting greeting = {
		.magic = OL_WIRE_MAGIC,
		.version = OL_WIRE_VERSION,
		.type = type,
		.from = port->host.name,
		.nonce = nonce,
		.to = to->flags & OL_NAME_SOCKET ? 0 : to->incarnation,
		.rank = identity->rank,
		.flags = (ol_port_has_native_keys(port) ? OL_GREET_NATIVE_KEYS : 0) |
			 (port->options.datagram ? OL_GREET_DATAGRAM : 0),
		.terms = port->recipe.terms,
	};

	memcpy(greeting.host, identity->host, sizeof(greeting.host));
	return greeting;
}

struct ol_greeting ol_greeting_for(const struct ol_peer *peer, enum ol_greeting_type type,
				   uint64_t nonce)
{
	struct ol_greeting greeting = ol_greeting_make(peer->port, type, &peer->name, nonce);

	greeting.echo = peer->remote_token;
	greeting.last_connection = peer->delivery.connection;
	greeting.last_received = peer->delivery.received;
	return greeting;
}

static void prove(const struct ol_port *port, const struct ol_secret *secret,
		  const struct ol_greeting *greeting, uint8_t *proof)
{
	uint8_t key[OL_JOB_KEY_SIZE + sizeof(*secret)];

	memcpy(mempcpy(key, port->core->job_key, OL_JOB_KEY_SIZE), secret, sizeof(*secret));
	crypto_generichash(proof, sizeof(greeting->proof), (const uint8_t *)greeting,
			   offsetof(struct ol_greeting, proof), key, sizeof(key));
}

/* NULL unless the application has inserted that name with its secret. */
static const struct ol_secret *secret_of(const struct ol_port *port, const struct ol_name *name)
{
	const struct ol_directory_entry *entry =
		ol_directory_search(port->directory, name->incarnation);

	return entry && entry->secret.start ? &entry->secret : NULL;
}

int ol_greeting_send(const struct ol_port *port, struct ol_link *carrier, const struct ol_name *to,
		     struct ol_greeting *greeting, const struct ol_offer_fds *fds)
{
	/* A refusal may go to anyone, who should get nothing to try guesses of the key against. */
	if (greeting->type != OL_GREET_REFUSE) {
		const struct ol_secret *theirs = secret_of(port, to);

		prove(port, theirs ? theirs : &port->secret, greeting, greeting->proof);
	}
	return carrier->ops->contact(carrier, to, greeting, sizeof(*greeting), fds);
}

static bool is_proved_by(const struct ol_port *port, const struct ol_secret *secret,
			 const struct ol_greeting *greeting)
{
	uint8_t proof[sizeof(greeting->proof)];

	if (!secret)
		return false;
	prove(port, secret, greeting, proof);
	return !sodium_memcmp(proof, greeting->proof, sizeof(proof));
}

bool ol_greeting_is_proved(const struct ol_port *port, const struct ol_greeting *greeting)
{
	return is_proved_by(port, &port->secret, greeting) ||
	       is_proved_by(port, secret_of(port, &greeting->from), greeting);
}

static uint64_t cookie_for(const struct ol_port *port, const struct ol_greeting *greeting,
			   uint32_t epoch, uint64_t period)
{
	const struct {
		struct ol_name from;
		uint64_t nonce;
		uint64_t epoch;
		uint64_t period;
	} input = {greeting->from, greeting->nonce, epoch, period};
	uint64_t cookie;

	crypto_shorthash((uint8_t *)&cookie, (const uint8_t *)&input, sizeof(input),
			 port->cookie_secret);
	return cookie;
}

uint64_t ol_cookie_make(const struct ol_port *port, const struct ol_greeting *question,
			uint32_t epoch)
{
	return cookie_for(port, question, epoch, ol_now() / COOKIE_PERIOD);
}

bool ol_cookie_is_fresh(const struct ol_port *port, const struct ol_greeting *answer,
			uint32_t epoch)
{
	const uint64_t period = ol_now() / COOKIE_PERIOD;

	return answer->cookie == cookie_for(port, answer, epoch, period) ||
	       answer->cookie == cookie_for(port, answer, epoch, period - 1);
}

#include "proto/rma/rkey.h"

#include <stdlib.h>

#include "proto/core/sendq.h"

#define ENTRIES 8
/* A region that is made for one transfer is not worth a registration. */
#define USES_BEFORE_ASKING 8U
#define DOUBLINGS_MAX 16

struct entry {
	uint64_t key;
	uint64_t start;
	uint64_t length;
	uint64_t iova;
	uint32_t rkey;
	uint32_t uses; /* until it is asked for; 0: the entry is free */
	uint8_t flags; /* of its OL_RKEY; 0 until that comes */
	bool asked;
};

struct ol_rkeys {
	uint32_t token; /* of the connection for which the entries hold */
	uint8_t next;	/* the entry to replace */
	/*
	 * Each break doubles the uses before asking, since its cause may be a page that the adapter
	 * cannot reach.
	 */
	uint8_t doublings;
	struct entry entries[ENTRIES];
};

void ol_rkeys_forget(struct ol_peer *peer)
{
	if (peer->rkeys)
		memset(peer->rkeys->entries, 0, sizeof(peer->rkeys->entries));
}

static struct entry *find(struct ol_rkeys *rkeys, uint64_t key)
{
	for (struct entry *entry = rkeys->entries; entry < rkeys->entries + ENTRIES; entry++)
		if (entry->key == key && entry->uses)
			return entry;
	return NULL;
}

/* NULL without memory. */
static struct ol_rkeys *rkeys_of(struct ol_peer *peer)
{
	if (!peer->rkeys && (peer->rkeys = malloc(sizeof(*peer->rkeys))))
		*peer->rkeys = (struct ol_rkeys){.token = peer->conn.token};
	struct ol_rkeys *rkeys = peer->rkeys;

	if (rkeys && rkeys->token != peer->conn.token) {
		rkeys->token = peer->conn.token;
		rkeys->doublings += rkeys->doublings < DOUBLINGS_MAX;
		ol_rkeys_forget(peer);
	}
	return rkeys;
}

static bool ask(struct ol_peer *peer, uint64_t key)
{
	const struct ol_wire_region query = {
		.header = {.type = OL_RKEY_QUERY, .id = peer->conn.token}, .key = key};
	char *frame = ol_reserve(peer, sizeof(query));

	if (!frame)
		return false;
	ol_pack(frame, &query, sizeof(query));
	ol_commit(peer, sizeof(query), OL_FRAME_URGENT);
	return true;
}

unsigned ol_rkey_translate(struct ol_peer *peer, struct ol_range *range, unsigned access)
{
	struct ol_rkeys *rkeys = rkeys_of(peer);

	if (!rkeys)
		return 0;
	struct entry *entry = find(rkeys, range->key);

	if (!entry) {
		entry = &rkeys->entries[rkeys->next++ % ENTRIES];
		*entry = (struct entry){.key = range->key};
	}
	if (!entry->asked && ++entry->uses >= USES_BEFORE_ASKING << rkeys->doublings)
		entry->asked = ask(peer, range->key);
	const uint64_t offset = range->address - entry->start;

	/* The target refuses a wrong access alone, where its adapter would break the connection. */
	if (!(entry->flags & access) || offset > entry->length ||
	    range->length > entry->length - offset)
		return 0;
	/* While frames wait for room, a counted write waits with them. That bounds what piles up.
	 */
	if (access == OL_RKEY_WRITE && (entry->flags & OL_RKEY_COUNTED) &&
	    !ol_list_empty(&peer->sendq.replies))
		return 0;
	range->address = entry->iova + offset;
	range->key = entry->rkey;
	return entry->flags;
}

void ol_rkey_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_reader reader = {frame, length};
	struct ol_wire_rkey answer;

	if (!ol_unpack(&reader, &answer, sizeof(answer))) {
		ol_conn_reject(&peer->conn, "a malformed rkey");
		return;
	}
	/* An answer that was sent again after a break is for another queue pair, or another
	 * adapter. */
	struct entry *entry = peer->rkeys && answer.region.header.id == peer->rkeys->token
				      ? find(peer->rkeys, answer.region.key)
				      : NULL;

	if (!entry)
		return;
	entry->start = answer.start;
	entry->length = answer.length;
	entry->iova = answer.region.address;
	entry->rkey = answer.rkey;
	entry->flags = answer.region.header.flags;
}

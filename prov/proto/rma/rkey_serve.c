#include "proto/rma/rkey_serve.h"

#include "proto/core/trust.h"
#include "proto/msg/receive.h"
#include "proto/rma/closed.h"
#include "proto/rma/region.h"

static unsigned flags_for(const struct ol_region *region, const struct ol_rx *rx)
{
	if (!region->reg || !rx)
		return 0;
	/* No frame follows a read, so an endpoint that counts them serves them itself. */
	return ((region->access & FI_REMOTE_READ) && !rx->remote_reads ? OL_RKEY_READ : 0) |
	       (region->access & FI_REMOTE_WRITE ? OL_RKEY_WRITE : 0) |
	       (region->counted || region->counter || rx->remote_writes ? OL_RKEY_COUNTED : 0);
}

static bool send_rkey(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;
	const struct ol_region *region = op->target.regions[0];
	struct ol_wire_rkey answer = {.region = op->query};
	char *frame = ol_reserve(peer, sizeof(answer));

	if (!frame)
		return false;
	answer.region.header.type = OL_RKEY;
	answer.region.header.flags = (uint8_t)flags_for(region, peer->rx);
	if (answer.region.header.flags) {
		answer.region.address = region->reg->iova;
		answer.start = peer->ep->domain->virtual_addresses ? (uintptr_t)region->memory : 0;
		answer.length = region->length;
		answer.rkey = region->reg->remote_key;
	}
	ol_pack(frame, &answer, sizeof(answer));
	ol_commit(peer, sizeof(answer), OL_FRAME_REPLY);
	peer->session.has_asked_rkeys = true;
	ol_op_finish(op, 0);
	return true;
}

static void make_rkey(struct ol_work_item *work_item)
{
	struct ol_op *op = ol_container_of(work_item, struct ol_op, work_item);

	op->busy = true;
	ol_region_expose_late(op->peer->ep->domain, op->target.regions[0]);
	if (ol_op_resume(op))
		ol_sendq_reply(op, send_rkey);
}

static bool unpack(struct ol_peer *peer, const void *frame, size_t length,
		   struct ol_wire_region *named)
{
	struct ol_reader reader = {frame, length};

	if (ol_unpack(&reader, named, sizeof(*named)))
		return true;
	ol_conn_reject(&peer->conn, "a malformed frame about a region");
	return false;
}

/*
 * A query that gets no answer leaves the region to this side's CPU. A scalable endpoint answers
 * none, since its contexts may get counters at any time.
 */
void ol_rkey_query_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_proto_domain *domain = peer->ep->domain;
	struct ol_wire_region query;

	if (!unpack(peer, frame, length, &query) || peer->conn.state != OL_CONN_READY ||
	    peer->ep->options.scalable || !peer->conn.link->serves_regions ||
	    !ol_peer_may_rdma(peer))
		return;
	struct ol_region *region = ol_region_find(domain, query.key);
	struct ol_op *op = region ? ol_op_new_for_peer(peer) : NULL;

	if (!op)
		return;
	region->asked_for = peer->session.has_asked_rkeys = true;
	ol_regions_hold(op, &(struct ol_target){.region_count = 1, .regions = {region}});
	op->query = query;
	op->work_item.run = make_rkey;
	ol_progress_defer(&domain->progress, &op->work_item);
}

/* The key may name a newer region by now, but the address cannot. May be NULL. */
static struct ol_counter *counter_for(struct ol_proto_domain *domain,
				      const struct ol_wire_region *written)
{
	const struct ol_region *region = ol_region_find(domain, written->key);

	return region && region->reg && written->address - region->reg->iova < region->length
		       ? region->counter
		       : ol_closed_region_counter(domain, written->key, written->address);
}

void ol_written_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_wire_region written;

	if (!unpack(peer, frame, length, &written) || !peer->rx || peer->ep->closing ||
	    !ol_peer_is_trusted(peer))
		return;
	ol_counter_count(peer->rx->remote_writes, false);
	ol_counter_count(counter_for(peer->ep->domain, &written), false);
}

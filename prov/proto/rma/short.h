/* The short paths of one-sided operations, for one small buffer and one range. */
#ifndef OL_PROTO_RMA_SHORT_H
#define OL_PROTO_RMA_SHORT_H

#include "proto/msg/receive.h"
#include "proto/rma/region.h"
#include "proto/rma/rkey.h"
#include "proto/rndv/rndv.h"
#include "stats/stats.h"

#define OL_SHORT_HEADER (sizeof(struct ol_wire_access) + sizeof(struct ol_range))

/*
 * The origin's side, for a peer with nothing queued. Each function sends its frame first and sets
 * the operation up afterwards, while the frame travels. The caller then fills in where the
 * operation is reported. NULL means that the request must take the general path.
 */

OL_INLINE void ol_short_begin(struct ol_op *op, struct ol_peer *peer, enum ol_stats_class class,
			      size_t length)
{
	op->length = length;
	op->posted = op->short_path = op->begun = true;
	op->report = ol_op_report;
	peer->sendq.open_requests++;
	ol_stats_count(&peer->conn.stats->tx[class], length);
	ol_stats_count_size(peer->ep->stats, length);
	ol_keepalive_watch(&peer->conn);
}

/*
 * Whether a write by the adapter, or else by the target's CPU, would keep its order. Each way keeps
 * its own, so a change between them waits for the last write. After a break, the writes that start
 * again are among the replies.
 */
static inline bool ol_write_keeps_order(const struct ol_peer *peer, bool by_adapter)
{
	const struct ol_op *last = ol_op_with_id(peer, peer->sendq.last_write);

	return ol_list_empty(&peer->sendq.replies) &&
	       (!last || by_adapter == !(last->awaits & OL_AWAITS_DONE));
}

/* Whether the adapter can serve a range without its target. */
OL_INLINE bool ol_range_is_native(const struct ol_peer *peer, struct ol_range remote)
{
	return peer->conn.native_keys && ol_key_is_native(remote.key) &&
	       (ol_likely(!peer->ep->options.write_order) ||
		(!peer->ep->options.strict_order && ol_write_keeps_order(peer, true)));
}

/* Likewise, by an rkey that the target has given. It returns as ol_rkey_translate does. */
static inline unsigned ol_range_by_rkey(struct ol_peer *peer, struct ol_range *remote, bool writes)
{
	if (!peer->conn.asks_rkeys ||
	    (peer->ep->options.write_order && !ol_write_keeps_order(peer, true)))
		return 0;
	return ol_rkey_translate(peer, remote, writes ? OL_RKEY_WRITE : OL_RKEY_READ);
}

static inline void ol_short_rdma_done(struct ol_rdma_req *rdma, int error)
{
	struct ol_op *op = ol_container_of(rdma, struct ol_op, rdma.request);

	/* As in ol_zcopy_done. */
	if (ol_unlikely(error) && ol_peer_resumes(op->peer))
		return;
	op->busy = false;
	ol_op_finish(op, error);
}

/*
 * A read or write of at most OL_SHORT_ACCESS_MAX bytes of such a range, with the adapter's address
 * and key for it, and the given OL_RDMA_* flags.
 */
OL_INLINE struct ol_op *ol_short_rdma(struct ol_peer *peer, void *buffer, struct ol_range remote,
				      uint64_t iova, uint32_t rkey, unsigned flags)
{
	struct ol_op *op = peer->short_limit && remote.length <= peer->conn.link->staged_max
				   ? ol_op_take(peer->ep->domain)
				   : NULL;

	if (ol_unlikely(!op))
		return NULL;
	op->rdma.request.length = remote.length;
	op->rdma.request.local = buffer;
	op->rdma.request.reg = NULL;
	op->rdma.request.remote_address = iova;
	op->rdma.request.remote_key = rkey;
	op->rdma.request.flags = flags;
	op->rdma.request.done = ol_short_rdma_done;
	const int error = peer->conn.link->rdma->post(peer->conn.bottom, &op->rdma.request);

	ol_op_set_up(op, peer);
	if (ol_unlikely(error)) {
		ol_op_finish(op, 0);
		return NULL;
	}
	/* A restart needs the caller's range, and data that the caller may have reused by then. */
	op->request.ranges[0].address = remote.address;
	op->request.ranges[0].key = remote.key;
	if (flags & OL_RDMA_WRITE) {
		ol_copy_bytes(op->written, buffer, remote.length);
		peer->sendq.last_write = op->id;
	}
	op->busy = true;
	peer->conn.stats->rdma_operations++;
	ol_short_begin(op, peer, flags & OL_RDMA_WRITE ? OL_CLASS_WRITE : OL_CLASS_READ,
		       remote.length);
	return op;
}

/* Starts a frame that has `rest` bytes after its range. Returns their place, and the operation. */
OL_INLINE char *ol_short_reserve(struct ol_peer *peer, enum ol_frame_type type, uint8_t flags,
				 struct ol_range remote, size_t rest, struct ol_op **op)
{
	struct ol_proto_domain *domain = peer->ep->domain;

	if (ol_unlikely(!peer->short_limit || rest > peer->conn.eager_max ||
			peer->ep->options.datagram || !domain->ops.free || !ol_op_may_post(domain)))
		return NULL;
	char *frame = ol_reserve(peer, OL_SHORT_HEADER + rest);
	if (ol_unlikely(!frame))
		return NULL;
	*op = ol_op_take(domain);
	/* Word by word, for the reason given at ol_cq_complete. */
	const uint64_t words[] = {type | flags << 8 * offsetof(struct ol_wire_header, flags) |
					  1 << 8 * offsetof(struct ol_wire_header, ranges) |
					  (uint64_t)(*op)->id
						  << 8 * offsetof(struct ol_wire_header, id),
				  0, remote.address, remote.length, remote.key};

#pragma GCC unroll 5
	for (size_t i = 0; i < ol_count_of(words); i++)
		frame = ol_pack(frame, &words[i], sizeof(*words));
	return frame;
}

/* A write that the target serves. */
OL_INLINE struct ol_op *ol_short_write(struct ol_peer *peer, const void *buffer,
				       struct ol_range remote, uint64_t flags)
{
	struct ol_op *op;

	if (ol_unlikely(peer->ep->options.write_order) && !ol_write_keeps_order(peer, false))
		return NULL;
	char *payload = ol_short_reserve(peer, OL_WRITE, 0, remote, remote.length, &op);

	if (ol_unlikely(!payload))
		return NULL;
	ol_copy_bytes(payload, buffer, remote.length);
	ol_commit(peer, OL_SHORT_HEADER + remote.length,
		  OL_FRAME_URGENT | OL_FRAME_REPEATABLE | ol_more(flags));
	ol_op_set_up(op, peer);
	op->awaits = OL_AWAITS_DONE;
	peer->sendq.last_write = op->id;
	ol_short_begin(op, peer, OL_CLASS_WRITE, remote.length);
	return op;
}

/*
 * ol_short_rdma or ol_short_write, on a connection that `asks_rkeys`. A peer's first access takes
 * the general path, which allocates the cache.
 */
struct ol_op *ol_short_by_rkey(struct ol_peer *peer, void *buffer, struct ol_range remote,
			       unsigned copy_flags, uint64_t flags);

/* An atomic that has an operand. `compare` and `result` are NULL where it has none. */
OL_INLINE struct ol_op *ol_short_atomic(struct ol_peer *peer, struct ol_wire_atomic piece,
					const void *operand, const void *compare, void *result,
					struct ol_range remote, uint64_t flags)
{
	const size_t length = remote.length;
	const size_t rest = sizeof(piece) + (compare ? 2 * length : length);
	struct ol_op *op;
	char *frame = ol_short_reserve(peer, OL_ATOMIC, OL_WIRE_LAST | (result ? OL_WIRE_FETCH : 0),
				       remote, rest, &op);

	if (ol_unlikely(!frame))
		return NULL;
	frame = ol_pack(frame, &piece, sizeof(piece));
	ol_copy_bytes(frame, operand, length);
	if (compare)
		ol_copy_bytes(frame + length, compare, length);
	ol_commit(peer, OL_SHORT_HEADER + rest, OL_FRAME_URGENT | ol_more(flags));
	ol_op_set_up(op, peer);
	op->awaits = OL_AWAITS_DONE | (result ? OL_AWAITS_DATA : 0);
	if (result)
		ol_vector_set(&op->request.result, result, length);
	ol_short_begin(op, peer, OL_CLASS_ATOMIC, length);
	return op;
}

/* The target's side. Anything unusual or wrong is left untouched, for the general path. */

struct ol_short_access {
	struct ol_wire_header header;
	struct ol_range range;
	struct ol_reader rest;
	struct ol_rx *rx;
};

OL_INLINE bool ol_short_parse(struct ol_peer *peer, const void *frame, size_t length,
			      struct ol_short_access *access)
{
	struct ol_reader *reader = &access->rest;
	uint64_t data;

	*reader = (struct ol_reader){frame, length};
	if (ol_unlikely(length < OL_SHORT_HEADER))
		return false;
	ol_unpack(reader, &access->header, sizeof(access->header));
	ol_unpack(reader, &data, sizeof(data));
	ol_unpack(reader, &access->range.address, sizeof(uint64_t));
	ol_unpack(reader, &access->range.length, sizeof(uint64_t));
	ol_unpack(reader, &access->range.key, sizeof(uint64_t));
	access->rx = peer->rx;
	return access->header.ranges == 1 && access->header.id && !access->header.context &&
	       !(access->header.flags & OL_WIRE_DATA) && access->rx && !peer->ep->closing &&
	       (peer->conn.trust & OL_TRUSTED_ON_SHORT_PATH);
}

/* Counts a served write or atomic, whose region was the one used last. */
OL_INLINE void ol_short_report(struct ol_peer *peer, const struct ol_short_access *access,
			       enum ol_stats_class class)
{
	struct ol_proto_domain *domain = peer->ep->domain;

	ol_stats_count(&peer->conn.stats->rx[class], access->range.length);
	ol_counter_count(class == OL_CLASS_ATOMIC && (access->header.flags & OL_WIRE_FETCH)
				 ? access->rx->remote_reads
				 : access->rx->remote_writes,
			 false);
	ol_counter_count(domain->last_region->counter, false);
}

#endif

/* Reads, writes and atomics: by the adapter where a key allows it, and otherwise by the target. */
#ifndef OL_PROTO_RMA_RMA_H
#define OL_PROTO_RMA_RMA_H

#include "proto/msg/receive.h"
#include "proto/rma/region.h"
#include "proto/rndv/rndv.h"
#include "stats/stats.h"

/* The `send` steps of operations. */
bool ol_write_send(struct ol_op *op);
bool ol_read_send(struct ol_op *op);
bool ol_atomic_send(struct ol_op *op);

void ol_write_arrive(struct ol_peer *peer, const void *frame, size_t length);
void ol_write_rts_arrive(struct ol_peer *peer, const void *frame, size_t length);
void ol_read_arrive(struct ol_peer *peer, const void *frame, size_t length);
void ol_read_rts_arrive(struct ol_peer *peer, const void *frame, size_t length);
void ol_atomic_arrive(struct ol_peer *peer, const void *frame, size_t length);

/* What follows is shared by rma.c and atomic.c. */

/* The start of every such frame. */
struct ol_access_header {
	struct ol_wire_access access;
	struct ol_range ranges[OL_VECTOR_MAX];
};

/* Returns its length on the wire. */
static inline size_t ol_access_header_make(const struct ol_op *op, enum ol_frame_type type,
					   struct ol_access_header *header)
{
	header->access = (struct ol_wire_access){ol_op_header(op, type), op->request.data};
	for (unsigned i = 0; i < op->request.range_count; i++)
		header->ranges[i] = op->request.ranges[i];
	return sizeof(header->access) + op->request.range_count * sizeof(*header->ranges);
}

/* A peer's request, being served. */
struct ol_access {
	struct ol_access_header header;
	struct ol_reader rest;
	uint64_t length; /* of all its ranges */
	struct ol_rx *rx;
	struct ol_target target;
};

/* False, and the connection fails, if the frame is malformed. */
bool ol_access_parse(struct ol_peer *peer, const void *frame, size_t length,
		     struct ol_access *access);

/* Finds the target. If that is not permitted, answers with the error and returns false. */
bool ol_access_permit(struct ol_peer *peer, struct ol_access *access, uint64_t permission);

/* Reports a served operation at its target. `kind` is the completion's flags. */
void ol_access_report(struct ol_peer *peer, struct ol_rx *rx, uint64_t kind, uint64_t data,
		      const struct ol_target *target);

static inline uint64_t ol_access_data_flag(const struct ol_access *access)
{
	return access->header.access.header.flags & OL_WIRE_DATA ? FI_REMOTE_CQ_DATA : 0;
}

#endif

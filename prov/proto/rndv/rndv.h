/*
 * Rendezvous, which moves what does not fit a frame: long messages, writes and reads.
 *
 * The sender describes its memory in an RTS (ready to send). The receiver reads it by RDMA or CMA,
 * or asks for it in frames with a CTS, and then answers OL_DONE. On both sides `request.local` is
 * the operation's memory, and `length` is how much moves.
 */
#ifndef OL_PROTO_RNDV_RNDV_H
#define OL_PROTO_RNDV_RNDV_H

#include "proto/core/finish.h"

struct ol_rts {
	uint32_t id;
	uint32_t remote_count; /* 0: it can only be streamed */
	struct ol_range remote_iov[OL_VECTOR_MAX];
};

static inline size_t ol_rts_size(const struct ol_rts *rts)
{
	return offsetof(struct ol_rts, remote_iov) + rts->remote_count * sizeof(*rts->remote_iov);
}

/* send.c */

/*
 * A `send` step: sends `header` and the spans of the operation's memory, registered for `access`,
 * and then awaits the given frames. With no access it sends no spans.
 */
bool ol_rts_send(struct ol_op *op, const void *header, size_t header_length, unsigned access,
		 unsigned awaits);

/* Takes the rest of a frame as spans that add up to `length`. False if they do not. */
bool ol_rts_unpack(struct ol_reader *reader, uint32_t id, uint64_t length, struct ol_rts *rts);

/*
 * Streams the data to the peer's operation `remote_id`. An operation that awaits nothing then
 * finishes.
 */
void ol_rndv_send_data(struct ol_op *op);

void ol_cts_arrive(struct ol_peer *peer, const void *frame, size_t length);

/* Puts one OL_DATA frame's header, and returns the room for its payload; or NULL. */
char *ol_data_reserve(struct ol_peer *peer, uint32_t id, uint32_t sender_id, uint64_t offset,
		      size_t length);

/* recv.c */

void ol_rndv_recv_start(struct ol_op *op, const struct ol_rts *rts);
void ol_data_arrive(struct ol_peer *peer, const void *frame, size_t length);

/* zcopy.c */

/* Sends the operation's memory to a reader: by RDMA if `rts` has spans, and else in frames. */
void ol_rndv_answer_read(struct ol_op *op, const struct ol_rts *rts);

/*
 * Readies an operation to copy between its memory and `remote_iov`, with flags as in ol_rdma_req.
 */
void ol_zcopy_prepare(struct ol_op *op, const struct ol_range *remote_iov, unsigned count,
		      unsigned flags);

/* A `send` step. It finishes the operation when all is copied. */
bool ol_zcopy_send(struct ol_op *op);

/* The `done` of an operation's RDMA request. */
void ol_zcopy_done(struct ol_rdma_req *rdma, int error);

/* The span that holds `offset`, from there on. */
static inline struct ol_range ol_remote_iov_at(const struct ol_range *remote, uint64_t offset)
{
	for (; offset >= remote->length; remote++)
		offset -= remote->length;
	return (struct ol_range){remote->address + offset, remote->length - offset, remote->key};
}

#endif

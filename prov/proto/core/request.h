/* An operation as the application asked for it, after api/ has checked it. */
#ifndef OL_PROTO_CORE_REQUEST_H
#define OL_PROTO_CORE_REQUEST_H

#include "base/vector.h"
#include "proto/obj/counter.h"
#include "proto/obj/cq.h"
#include "proto/wire.h"

/* Flags in the range that libfabric leaves to providers. */
#define OL_DEFERRED (1ULL << 60)  /* deferred work: without FI_COMPLETION, only `counter` hears */
#define OL_TRIGGERED (1ULL << 61) /* nobody could retry it, so it is never refused for now */
#define OL_EXCHANGE (1ULL << 63)  /* both sides receive while they send */

/* A transmit context: where its operations are reported. Each pointer may be NULL. */
struct ol_tx {
	struct ol_cq *cq;
	struct ol_counter *sends;
	struct ol_counter *reads;
	struct ol_counter *writes;
	bool selective;
	bool told;	      /* one of its operations fails in the teardown that is running */
	struct ol_list node;  /* in its endpoint's transmitters, while it is enabled */
	struct ol_peer *peer; /* of a connected endpoint, while it is connected */
};

struct ol_request {
	/* The completion's flags, which also say what this is: FI_TAGGED | FI_SEND, for one. */
	uint64_t kind;
	uint64_t flags; /* of a transmit, FI_COMPLETION says whether success makes an entry */
	fi_addr_t address;
	void *context;
	uint64_t tag;
	uint64_t ignore;
	uint64_t data;
	uint64_t descriptor;	    /* the caller's, for its first buffer; it may be any value */
	struct ol_tx *sender;	    /* of a transmit */
	struct ol_cq *cq;	    /* of a transmit; may be NULL */
	struct ol_counter *counter; /* of a transmit; may be NULL */
	struct ol_counter *deferred_counter; /* may be NULL */
	uint8_t receive_context;
	uint8_t range_count;
	uint8_t datatype;
	uint8_t operation;
	struct ol_vector local;
	struct ol_range ranges[OL_VECTOR_MAX];
	/* Only atomics have these. */
	struct ol_vector result;
	struct ol_vector compare;
};

/* The bytes of an FI_INJECT that must be copied if it has to wait. */
static inline size_t ol_request_copy_length(const struct ol_request *request)
{
	if (!(request->flags & FI_INJECT))
		return 0;
	return request->local.length + (request->kind & FI_ATOMIC ? request->compare.length : 0);
}

/* Moves those bytes to `copy`. */
void ol_request_keep_buffers(struct ol_request *request, char *copy);

static inline enum ol_stats_class ol_class_of(uint64_t kind)
{
	if (kind & FI_ATOMIC)
		return OL_CLASS_ATOMIC;
	if (kind & FI_RMA)
		return kind & (FI_READ | FI_REMOTE_READ) ? OL_CLASS_READ : OL_CLASS_WRITE;
	return kind & FI_TAGGED ? OL_CLASS_TAGGED : OL_CLASS_MSG;
}

#endif

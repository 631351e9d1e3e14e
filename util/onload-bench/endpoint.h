/* An endpoint with its buffers, used in the same way whatever the provider. */
#ifndef BENCH_ENDPOINT_H
#define BENCH_ENDPOINT_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include "control.h"

#define COMPLETIONS_PER_POLL 32

struct rank;

/* What a measure asks of an endpoint. */
struct needs {
	uint64_t caps; /* FI_TAGGED if 0 */
	size_t size;   /* of a message */
	size_t depth;  /* operations of one kind in flight; 1 if 0 */
	bool blocking; /* fi_cq_sread will be called */
};

/* What a peer must know of an endpoint. */
struct card {
	uint64_t address; /* of `incoming`, as RMA wants it */
	uint64_t key;
	char name[TEXT_MAX - 2 * sizeof(uint64_t)];
};

struct endpoint {
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t peer;
	void *descriptor;
	size_t inject_size;
	size_t sends;	 /* and RMA and atomics, not yet complete */
	size_t receives; /* not yet complete */
	struct fi_context2 *contexts;
	size_t context_mask;
	size_t next_context;
	bool yields; /* after an empty poll, because its CPU is shared */
	bool peer_away;
	size_t awaited_context;
	uint64_t deadline; /* for the wait that began at `awaited_context` */

	/* One mapping: a line for signals, then `slots` outgoing and `slots` incoming buffers. */
	uint8_t *memory;
	size_t memory_size;
	uint8_t *outgoing;
	uint8_t *incoming;
	size_t size;
	size_t stride;
	size_t slots; /* a power of two */

	struct card peer_card;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_mr *mr;
	struct fid_eq *eq; /* these two only for FI_EP_MSG */
	struct fid_pep *pep;
	bool borrows_domain;
};

/* Gives up unless the result of the libfabric call is 0 or more. */
void check(ssize_t result, const char *call);

/* The contestant's best offer. */
struct fi_info *endpoint_find(struct rank *rank, const struct needs *needs);

/* Takes over `info`. With a `sibling`, it uses that one's domain and address vector. */
void endpoint_open(struct endpoint *endpoint, struct fi_info *info, const struct needs *needs,
		   const struct endpoint *sibling);

/* Does nothing if it is not open. */
void endpoint_close(struct endpoint *endpoint);

/* Returns the length of the name. For FI_EP_MSG it is that of the listener, if there is one. */
size_t endpoint_card(const struct endpoint *endpoint, struct card *card);

/* Inserts the card, and makes its owner the peer. */
void endpoint_meet(struct endpoint *endpoint, const void *card);

/* Opens the rank's endpoint, with rank `index ^ 1` as its peer if there is one. */
struct endpoint *endpoint_pair(struct rank *rank, const struct needs *needs);

/* Outgoing buffers hold a pattern with no zero in it, and wiped incoming ones hold zeros. */
void endpoint_wipe(struct endpoint *endpoint);
void endpoint_verify(const struct endpoint *endpoint);

void endpoint_poll_failed(struct endpoint *endpoint, ssize_t result);
void endpoint_refused(struct endpoint *endpoint, ssize_t result, const char *call);

/* Call while waiting. Gives up once no operation has been posted for long, if the peer is away. */
void endpoint_check_patience(struct endpoint *endpoint);

/* Returns whether anything completed. */
OL_INLINE bool endpoint_poll(struct endpoint *endpoint)
{
	struct fi_cq_tagged_entry entries[COMPLETIONS_PER_POLL];
	const ssize_t count = fi_cq_read(endpoint->cq, entries, COMPLETIONS_PER_POLL);

	if (count < 0 && ol_unlikely(count != -FI_EAGAIN || endpoint->yields))
		endpoint_poll_failed(endpoint, count);
	for (ssize_t i = 0; i < count; i++) {
		if (entries[i].flags & FI_RECV)
			endpoint->receives--;
		else
			endpoint->sends--;
	}
	return count > 0;
}

OL_INLINE void endpoint_drain(struct endpoint *endpoint)
{
	while (endpoint->sends || endpoint->receives)
		endpoint_poll(endpoint);
}

/* Contexts go round: a measure drains before it has used them all. */
OL_INLINE void *endpoint_context(struct endpoint *endpoint)
{
	return &endpoint->contexts[endpoint->next_context & endpoint->context_mask];
}

/* Takes the result of a posting call, and returns whether to make it again. */
OL_INLINE bool endpoint_must_retry(struct endpoint *endpoint, ssize_t result, const char *call)
{
	if (ol_likely(!result)) {
		endpoint->next_context++;
		return false;
	}
	endpoint_refused(endpoint, result, call);
	return true;
}

/* The offset of the buffer that the nth operation of a window uses. */
OL_INLINE size_t endpoint_slot(const struct endpoint *endpoint, size_t nth)
{
	return (nth & (endpoint->slots - 1)) * endpoint->stride;
}

#endif

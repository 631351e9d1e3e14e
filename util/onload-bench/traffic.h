/* The operations that measures are made of. Each posts, polling while the provider is full. */
#ifndef BENCH_TRAFFIC_H
#define BENCH_TRAFFIC_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "rank.h"

#define TAG_DATA 0
#define TAG_SIGNAL (UINT64_C(1) << 30)

OL_INLINE void post_inject(struct endpoint *endpoint, const void *buffer, size_t size, uint64_t tag)
{
	while (endpoint_must_retry(endpoint,
				   fi_tinject(endpoint->ep, buffer, size, endpoint->peer, tag),
				   "fi_tinject"))
		continue;
}

OL_INLINE void post_completed_send(struct endpoint *endpoint, const void *buffer, size_t size,
				   uint64_t tag)
{
	while (endpoint_must_retry(endpoint,
				   fi_tsend(endpoint->ep, buffer, size, endpoint->descriptor,
					    endpoint->peer, tag, endpoint_context(endpoint)),
				   "fi_tsend"))
		continue;
	endpoint->sends++;
}

OL_INLINE void post_send_from(struct endpoint *endpoint, const void *buffer, size_t size,
			      uint64_t tag)
{
	if (size <= endpoint->inject_size)
		post_inject(endpoint, buffer, size, tag);
	else
		post_completed_send(endpoint, buffer, size, tag);
}

OL_INLINE void post_receive_into(struct endpoint *endpoint, void *buffer, size_t size, uint64_t tag)
{
	while (endpoint_must_retry(endpoint,
				   fi_trecv(endpoint->ep, buffer, size, endpoint->descriptor,
					    FI_ADDR_UNSPEC, tag, 0, endpoint_context(endpoint)),
				   "fi_trecv"))
		continue;
	endpoint->receives++;
}

/* In these, `nth` picks the buffer. */

OL_INLINE void post_send(struct endpoint *endpoint, size_t nth, uint64_t tag)
{
	post_send_from(endpoint, endpoint->outgoing + endpoint_slot(endpoint, nth), endpoint->size,
		       tag);
}

OL_INLINE void post_receive(struct endpoint *endpoint, size_t nth, uint64_t tag)
{
	post_receive_into(endpoint, endpoint->incoming + endpoint_slot(endpoint, nth),
			  endpoint->size, tag);
}

/* Completes once the data is in the target's memory. */
OL_INLINE void post_put(struct endpoint *endpoint, size_t nth)
{
	const size_t offset = endpoint_slot(endpoint, nth);
	const struct fi_msg_rma message = {
		.msg_iov = &(struct iovec){endpoint->outgoing + offset, endpoint->size},
		.desc = &endpoint->descriptor,
		.iov_count = 1,
		.addr = endpoint->peer,
		.rma_iov = &(struct fi_rma_iov){endpoint->peer_card.address + offset,
						endpoint->size, endpoint->peer_card.key},
		.rma_iov_count = 1,
		.context = endpoint_context(endpoint)};

	while (endpoint_must_retry(
		endpoint, fi_writemsg(endpoint->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE),
		"fi_writemsg"))
		continue;
	endpoint->sends++;
}

/* Reads the peer's outgoing buffer, which lies as far before its incoming one as ours does. */
OL_INLINE void post_get(struct endpoint *endpoint, size_t nth)
{
	const size_t offset = endpoint_slot(endpoint, nth);
	const uint64_t source =
		endpoint->peer_card.address - (endpoint->incoming - endpoint->outgoing) + offset;

	while (endpoint_must_retry(endpoint,
				   fi_read(endpoint->ep, endpoint->incoming + offset,
					   endpoint->size, endpoint->descriptor, endpoint->peer,
					   source, endpoint->peer_card.key,
					   endpoint_context(endpoint)),
				   "fi_read"))
		continue;
	endpoint->sends++;
}

/* Adds the first outgoing word to the peer's first incoming one. */
OL_INLINE void post_fetch_add(struct endpoint *endpoint)
{
	while (endpoint_must_retry(
		endpoint,
		fi_fetch_atomic(endpoint->ep, endpoint->outgoing, 1, endpoint->descriptor,
				endpoint->incoming, endpoint->descriptor, endpoint->peer,
				endpoint->peer_card.address, endpoint->peer_card.key, FI_UINT64,
				FI_SUM, endpoint_context(endpoint)),
		"fi_fetch_atomic"))
		continue;
	endpoint->sends++;
}

/* A signal is a one-byte message that paces the two sides. */

OL_INLINE void send_signal(struct endpoint *endpoint)
{
	post_send_from(endpoint, endpoint->memory, 1, TAG_SIGNAL);
}

OL_INLINE void expect_signal(struct endpoint *endpoint)
{
	post_receive_into(endpoint, endpoint->memory + OL_CACHE_LINE, 1, TAG_SIGNAL);
}

/* Also waits for all else that is in flight. */
OL_INLINE void await_signal(struct endpoint *endpoint)
{
	expect_signal(endpoint);
	endpoint_drain(endpoint);
}

/* A timed loop of round trips between ranks 0 and 1. Other ranks do nothing. */
uint64_t ping_pong(struct rank *rank, uint64_t iterations);

/* Half a round trip, in microseconds, with the data checked. */
double time_latency(struct rank *rank);

#endif

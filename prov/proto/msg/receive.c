#include "proto/msg/receive.h"

#include <stdlib.h>

#include "proto/core/op.h"

#define MIN_MULTI_RECV 64

void ol_receive_queue_init(struct ol_receive_queue *queue, struct ol_proto_domain *domain)
{
	for (size_t i = 0; i < ol_count_of(queue->matchers); i++)
		ol_matcher_init(&queue->matchers[i]);
	ol_list_init(&queue->claimed);
	queue->domain = domain;
	queue->min_multi_recv = MIN_MULTI_RECV;
}

static void exhaust(struct ol_receive_queue *queue, struct ol_receive *receive)
{
	ol_match_unpost(ol_matcher_for(queue, receive->flags), &receive->match);
	receive->exhausted = true;
}

void ol_receive_queue_clear(struct ol_receive_queue *queue)
{
	for (size_t i = 0; i < ol_count_of(queue->matchers); i++) {
		ol_list_for_each_safe(node, &queue->matchers[i].posted) {
			struct ol_receive *receive =
				ol_container_of(node, struct ol_receive, match.order);

			exhaust(queue, receive);
			if (!(receive->flags & FI_MULTI_RECV) || !receive->pieces)
				ol_pool_put(&queue->domain->receives, receive);
		}
	}
}

void ol_receive_queue_destroy(struct ol_receive_queue *queue)
{
	ol_receive_queue_clear(queue);
	for (size_t i = 0; i < ol_count_of(queue->matchers); i++)
		ol_matcher_destroy(&queue->matchers[i]);
}

static struct ol_err_data *address_err_data(const struct ol_proto_ep *ep, uint64_t source)
{
	const struct ol_peer *peer = ol_peer_find(ep, source);
	union ol_sockaddr address;

	if (!peer)
		return NULL;
	if (!ep->options.socket_names)
		return ol_err_data_make(&peer->name, sizeof(peer->name));
	return ol_err_data_make(&address, ol_name_to_sockaddr(&peer->name, &address));
}

static bool is_closing(const struct ol_rx *rx)
{
	return rx->closing || (rx->ep && rx->ep->closing);
}

void ol_rx_push(struct ol_rx *rx, struct ol_cqe cqe, uint64_t source)
{
	const struct ol_proto_ep *ep = rx->ep;

	if (!rx->cq || is_closing(rx)) {
		if (cqe.error && cqe.error != FI_ETRUNC)
			free(cqe.err_data);
		return;
	}
	if (!cqe.error) {
		const fi_addr_t address = ep && ep->options.reports_source
						  ? ol_av_table_find(ep->av_table, source)
						  : FI_ADDR_NOTAVAIL;

		cqe.source = address == FI_ADDR_NOTAVAIL ? address
							 : ol_av_table_id(ep->av_table, address);
		if (address == FI_ADDR_NOTAVAIL && source && ep &&
		    ep->options.reports_unknown_source) {
			cqe.error = FI_EADDRNOTAVAIL;
			cqe.err_data = address_err_data(ep, source);
		}
	}
	ol_cq_push(rx->cq, cqe);
}

void ol_receive_take(struct ol_receive_queue *queue, struct ol_receive *receive, size_t length,
		     struct ol_vector *place)
{
	if (!(receive->flags & FI_MULTI_RECV)) {
		*place = receive->buffer;
		if (!(receive->flags & FI_CLAIM))
			exhaust(queue, receive);
		return;
	}
	const size_t room = receive->buffer.length - receive->used;

	place->length = ol_min(length, room);
	/* An empty buffer has no part. */
	place->count = receive->buffer.count;
	if (place->count)
		place->part[0] = (struct iovec){
			(char *)receive->buffer.part[0].iov_base + receive->used, place->length};
	receive->used += place->length;
	receive->pieces++;
	if (room - place->length < ol_max(queue->min_multi_recv, 1))
		exhaust(queue, receive);
}

static void count(struct ol_rx *rx, const struct ol_receive *receive, bool failed)
{
	if (is_closing(rx))
		return;
	if ((receive->flags & (OL_DEFERRED | FI_COMPLETION)) != OL_DEFERRED &&
	    rx->counter != receive->deferred_counter)
		ol_counter_count(rx->counter, failed);
	ol_counter_count(receive->deferred_counter, failed);
}

void ol_receive_complete(struct ol_rx *rx, struct ol_receive *receive,
			 const struct ol_envelope *envelope, const struct ol_vector *place,
			 int error, struct ol_err_data *err_data)
{
	const bool multi = receive->flags & FI_MULTI_RECV;
	/*
	 * The buffer is released with the last completion, and rendezvous may finish out of order.
	 */
	const bool last = !multi || (!--receive->pieces && receive->exhausted);
	const uint64_t release = multi && last ? FI_MULTI_RECV : 0;
	struct ol_cqe cqe = {
		.entry = {.op_context = receive->context,
			  .flags = envelope->kind | release,
			  .len = error ? 0 : ol_min(envelope->length, place->length),
			  .buf = place->count ? place->part[0].iov_base : NULL,
			  .data = envelope->data,
			  .tag = envelope->tag},
		.err_data = err_data,
		.error = error,
	};

	if (!error && envelope->length > place->length) {
		cqe.error = FI_ETRUNC;
		cqe.excess = envelope->length - place->length;
	}
	if (cqe.error || release || (receive->flags & FI_COMPLETION) ||
	    !(rx->selective || (receive->flags & OL_DEFERRED)))
		ol_rx_push(rx, cqe, envelope->source);
	count(rx, receive, cqe.error);
	if (last)
		ol_pool_put(&rx->queue->domain->receives, receive);
}

void ol_receive_fill(struct ol_rx *rx, struct ol_receive *receive,
		     const struct ol_envelope *envelope, const void *payload)
{
	struct ol_vector place;

	ol_receive_take(rx->queue, receive, envelope->length, &place);
	ol_vector_scatter(&place, 0, payload, ol_min(envelope->length, place.length));
	ol_receive_complete(rx, receive, envelope, &place, 0, NULL);
}

static void end_unmatched(struct ol_rx *rx, struct ol_receive *receive, int error,
			  struct ol_err_data *err_data)
{
	const bool multi = receive->flags & FI_MULTI_RECV;
	/* While messages are still landing in the buffer, the last of them releases it. */
	const bool last = !multi || !receive->pieces;
	const struct ol_cqe cqe = {
		.entry = {.op_context = receive->context,
			  .flags = FI_RECV | (receive->flags & (FI_MSG | FI_TAGGED)) |
				   (multi && last ? FI_MULTI_RECV : 0),
			  .tag = receive->match.pattern.tag},
		.err_data = err_data,
		.error = error,
	};

	exhaust(rx->queue, receive);
	ol_rx_push(rx, cqe, 0);
	count(rx, receive, true);
	if (last)
		ol_pool_put(&rx->queue->domain->receives, receive);
}

static void fail_unmatched(struct ol_rx *rx, uint64_t source, const struct ol_peer *peer)
{
	const int error = peer ? peer->conn.error : FI_ECANCELED;

	for (size_t i = 0; i < ol_count_of(rx->queue->matchers); i++) {
		ol_list_for_each_safe(node, &rx->queue->matchers[i].posted) {
			struct ol_receive *receive =
				ol_container_of(node, struct ol_receive, match.order);

			if (receive->match.pattern.source == source)
				end_unmatched(rx, receive, error,
					      peer ? ol_error_text(peer, error) : NULL);
		}
	}
}

void ol_receive_fail_from(struct ol_rx *rx, const struct ol_peer *peer)
{
	fail_unmatched(rx, peer->entry.key, peer);
}

void ol_receive_fail_all(struct ol_rx *rx, const struct ol_peer *peer)
{
	fail_unmatched(rx, OL_ANY_SOURCE, peer);
}

bool ol_receive_cancel(struct ol_rx *rx, void *context)
{
	for (size_t i = ol_count_of(rx->queue->matchers); i-- > 0;) {
		ol_list_for_each(node, &rx->queue->matchers[i].posted) {
			struct ol_receive *receive =
				ol_container_of(node, struct ol_receive, match.order);

			if (receive->context == context) {
				end_unmatched(rx, receive, FI_ECANCELED, NULL);
				return true;
			}
		}
	}
	return false;
}

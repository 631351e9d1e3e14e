#include "proto/msg/post_receive.h"

#include "proto/msg/unexpected.h"

static struct ol_receive *make_receive(struct ol_proto_domain *domain,
				       const struct ol_request *request,
				       const struct ol_pattern *pattern)
{
	struct ol_receive *receive = ol_pool_get(&domain->receives);

	if (!receive)
		return NULL;
	receive->match.pattern = *pattern;
	receive->context = request->context;
	receive->flags = request->flags | request->kind;
	receive->deferred_counter = request->deferred_counter;
	receive->descriptor = request->descriptor;
	receive->buffer = request->local;
	receive->used = receive->pieces = 0;
	receive->exhausted = false;
	return receive;
}

int ol_receive_post(struct ol_rx *rx, const struct ol_request *request, uint64_t source)
{
	struct ol_receive_queue *queue = rx->queue;
	const struct ol_pattern pattern = {request->tag, request->ignore, source};

	if (request->flags & (FI_PEEK | FI_DISCARD))
		return ol_unexpected_inspect(rx, request, &pattern);
	struct ol_receive *receive = make_receive(queue->domain, request, &pattern);
	if (!receive)
		return -FI_ENOMEM;
	if (request->flags & FI_CLAIM) {
		const int error = ol_unexpected_claim(queue, receive);

		if (error)
			ol_pool_put(&queue->domain->receives, receive);
		return error;
	}
	if (request->local.length >= OL_BULK_LENGTH)
		ol_progress_shorten_lease(&queue->domain->progress);
	struct ol_matcher *matcher = ol_matcher_for(queue, request->kind);

	if (ol_matcher_is_due(matcher))
		ol_matcher_catch_up(matcher);
	ol_match_post(matcher, &receive->match);
	ol_unexpected_feed(queue, receive);
	return 0;
}

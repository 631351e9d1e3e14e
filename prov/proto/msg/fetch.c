#include "proto/msg/fetch.h"

#include <inttypes.h>
#include <stdio.h>

#include "proto/msg/envelope.h"

static void report_fetched(struct ol_op *op, int error)
{
	const struct ol_envelope envelope = ol_op_envelope(op);

	ol_receive_complete(op->incoming.rx, op->incoming.receive, &envelope, &op->request.local,
			    error, error ? ol_error_text(op->peer, error) : NULL);
}

static struct ol_err_data *sender_left(const struct ol_proto_ep *ep, uint64_t source)
{
	const struct ol_name *known =
		ol_av_table_name(ep->av_table, ol_av_table_find(ep->av_table, source));
	char name[OL_NAME_TEXT_MAX];
	char text[2 * OL_NAME_TEXT_MAX];

	if (known)
		ol_name_text(known, name);
	else
		snprintf(name, sizeof(name), "%016" PRIx64, source);
	snprintf(text, sizeof(text), "peer %s: it left before its message could be fetched; %s",
		 name, ol_remedy_for(FI_ECONNRESET));
	return ol_announce(text);
}

struct ol_op *ol_message_accept(struct ol_peer *peer, struct ol_rx *rx, struct ol_receive *receive,
				const struct ol_envelope *envelope)
{
	struct ol_op *op = peer ? ol_op_new_for_peer(peer) : NULL;
	struct ol_vector place;

	ol_receive_take(rx->queue, receive, envelope->length, &place);
	if (!op) {
		ol_receive_complete(rx, receive, envelope, &place, peer ? FI_ENOMEM : FI_ECONNRESET,
				    peer ? NULL : sender_left(rx->ep, envelope->source));
		return NULL;
	}
	op->incoming.rx = rx;
	op->incoming.receive = receive;
	op->report = report_fetched;
	ol_op_keep_envelope(op, envelope);
	op->request.local = place;
	op->request.descriptor = receive->descriptor;
	op->length = ol_min(envelope->length, place.length);
	return op;
}

void ol_message_fetch(struct ol_peer *peer, struct ol_rx *rx, struct ol_receive *receive,
		      const struct ol_envelope *envelope, const struct ol_rts *rts)
{
	struct ol_op *op = ol_message_accept(peer, rx, receive, envelope);

	if (op)
		ol_rndv_recv_start(op, rts);
}

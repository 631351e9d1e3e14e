#include "proto/core/op.h"

static void number(void *object, size_t index)
{
	((struct ol_op *)object)->id = (uint32_t)index;
}

void ol_op_pool_init(struct ol_pool *pool)
{
	ol_pool_init(pool, sizeof(struct ol_op));
	pool->prepare = number;
}

struct ol_op *ol_op_new(struct ol_peer *peer)
{
	struct ol_op *op = ol_op_take(peer->ep->domain);

	if (op)
		ol_op_set_up(op, peer);
	return op;
}

struct ol_op *ol_op_new_for_peer(struct ol_peer *peer)
{
	struct ol_op *op = ol_op_new(peer);

	if (!op)
		ol_conn_fail(&peer->conn, FI_ENOMEM, "there is no memory here to serve it");
	return op;
}

#include "proto/rndv/reg.h"

#include "proto/obj/descriptor.h"

static struct ol_descriptor *descriptor_of(const struct ol_op *op, struct iovec memory)
{
	if (!op->peer->conn.link->serves_regions)
		return NULL;
	return ol_descriptor_find(&op->peer->ep->domain->descriptors, op->request.descriptor,
				  memory);
}

bool ol_op_has_descriptor(const struct ol_op *op, struct iovec memory)
{
	const struct ol_descriptor *descriptor = descriptor_of(op, memory);

	return descriptor && (descriptor->reg || !descriptor->tried);
}

static bool keep(struct ol_op *op, struct ol_reg *reg)
{
	if (reg)
		op->memory.regs[op->reg_count++] = reg;
	return reg;
}

static bool share(struct ol_op *op, const struct ol_descriptor *descriptor, size_t length)
{
	struct ol_link *link = op->peer->conn.link;

	return descriptor && descriptor->reg &&
	       link->rdma->share_reg(link, descriptor->reg, length, op->memory.access) &&
	       keep(op, descriptor->reg);
}

bool ol_op_find_reg(struct ol_op *op, struct iovec memory)
{
	struct ol_link *link = op->peer->conn.link;

	return share(op, descriptor_of(op, memory), memory.iov_len) ||
	       keep(op,
		    link->rdma->find_reg(link, memory.iov_base, memory.iov_len, op->memory.access));
}

static struct ol_reg *make(const struct ol_op *op, struct iovec memory, unsigned access)
{
	struct ol_progress *progress = ol_op_progress(op);
	struct ol_link *link = op->peer->conn.link;
	bool was_engine;

	ol_progress_unlock(progress, &was_engine);
	struct ol_reg *reg = link->rdma->make_reg(link, memory.iov_base, memory.iov_len, access);
	ol_progress_relock(progress, was_engine);
	return reg;
}

/* Registers the whole region that the operation's descriptor names, once. */
static bool register_region(struct ol_op *op, struct iovec memory)
{
	struct ol_descriptor *descriptor = descriptor_of(op, memory);
	struct ol_link *link = op->peer->conn.link;

	if (descriptor && !descriptor->tried) {
		descriptor->tried = true;
		struct ol_reg *reg = make(op, descriptor->memory, OL_REG_OWNED);

		/* The region may have been closed meanwhile. */
		descriptor = descriptor_of(op, memory);
		if (descriptor)
			descriptor->reg = reg;
		else if (reg)
			link->rdma->drop_reg(link, reg);
	}
	return share(op, descriptor, memory.iov_len);
}

bool ol_op_register(struct ol_op *op, struct iovec memory, bool *registered)
{
	const unsigned request = memory.iov_len <= OL_COPY_UNLESS_KEPT ? OL_REG_IF_KEPT : 0;

	op->busy = true;
	*registered = register_region(op, memory) ||
		      keep(op, make(op, memory, op->memory.access | request));
	op->peer->ep->stats->fallbacks[OL_FALLBACK_NO_REG] += !*registered && !request;
	return ol_op_resume(op);
}

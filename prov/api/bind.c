/* What an endpoint is bound to. Each binding counts as one use of the object. */
#include "api/cntr.h"
#include "api/cq.h"
#include "api/endpoint.h"

#define COUNTER_SLOTS 6
#define RECEIVE_SLOTS 3 /* the first of them */

static const uint64_t counted[COUNTER_SLOTS] = {FI_RECV, FI_REMOTE_READ, FI_REMOTE_WRITE,
						FI_SEND, FI_READ,	 FI_WRITE};

static struct ol_counter **counter_slot(const struct ol_endpoint *endpoint, size_t index)
{
	struct ol_counter *const *const slots[COUNTER_SLOTS] = {
		&endpoint->rx.counter, &endpoint->rx.remote_reads, &endpoint->rx.remote_writes,
		&endpoint->tx.sends,   &endpoint->tx.reads,	   &endpoint->tx.writes,
	};

	return (struct ol_counter **)slots[index];
}

static struct ol_api_cq *cq_of(struct ol_cq *queue)
{
	return ol_container_of(queue, struct ol_api_cq, queue);
}

static int bind_cq(struct ol_endpoint *endpoint, struct ol_api_cq *cq, uint64_t flags)
{
	const int error = ol_check_flags(flags, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION,
					 "fi_ep_bind");

	if (error)
		return error;
	if (cq->waitable.domain != endpoint->domain)
		return ol_fail(FI_EDOMAIN, "the completion queue belongs to another domain");
	if (!(flags & (FI_TRANSMIT | FI_RECV)))
		return ol_fail(FI_EBADFLAGS,
			       "a completion queue is bound for FI_TRANSMIT or FI_RECV");
	if (((flags & FI_TRANSMIT) && endpoint->tx.cq) || ((flags & FI_RECV) && endpoint->rx.cq))
		return ol_fail(FI_EINVAL, "a completion queue is bound for that direction already");
	if (flags & FI_TRANSMIT) {
		endpoint->tx.cq = &cq->queue;
		endpoint->tx.selective = flags & FI_SELECTIVE_COMPLETION;
		atomic_fetch_add(&cq->users, 1);
	}
	if (flags & FI_RECV) {
		endpoint->rx.cq = &cq->queue;
		endpoint->rx.selective = flags & FI_SELECTIVE_COMPLETION;
		atomic_fetch_add(&cq->users, 1);
	}
	return 0;
}

/*
 * Makes the endpoint count peers' reads and writes. fi_endpoint(3) requires FI_RMA_EVENT for that,
 * but fabtests does without. It works until peers may have been told to use plain RDMA.
 */
static int count_accesses(struct ol_endpoint *endpoint)
{
	struct ol_proto_ep *proto = endpoint->proto;

	endpoint->options.counts_accesses = true;
	/* The endpoints of a shared receive context inherit its counters. */
	if (!proto)
		return 0;
	if (!proto->options.counts_accesses && proto->domain->provider_keys && endpoint->scalable &&
	    endpoint->scalable->enabled)
		return ol_fail(FI_EINVAL, "a counter of remote accesses needs FI_RMA_EVENT");
	proto->options.counts_accesses = true;
	return 0;
}

static int bind_counter(struct ol_endpoint *endpoint, struct ol_cntr *cntr, uint64_t flags)
{
	uint64_t known = 0;

	if (cntr->waitable.domain != endpoint->domain)
		return ol_fail(FI_EDOMAIN, "the counter belongs to another domain");
	for (size_t i = 0; i < COUNTER_SLOTS; i++) {
		if ((flags & counted[i]) && *counter_slot(endpoint, i))
			return ol_fail(FI_EINVAL, "a counter is bound for those events already");
		known |= counted[i];
	}
	int error = ol_check_flags(flags, known, "fi_ep_bind");

	if (!error && (flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
		error = count_accesses(endpoint);
	for (size_t i = 0; !error && i < COUNTER_SLOTS; i++) {
		if (flags & counted[i]) {
			*counter_slot(endpoint, i) = &cntr->counter;
			atomic_fetch_add(&cntr->users, 1);
		}
	}
	return error;
}

static int bind_av(struct ol_endpoint *endpoint, struct ol_av *av, uint64_t flags)
{
	if (av->domain != endpoint->domain)
		return ol_fail(FI_EDOMAIN, "the address vector belongs to another domain");
	if (endpoint->msg_ep)
		return ol_fail(FI_EINVAL, "a connected endpoint takes no address vector");
	if (endpoint->av)
		return ol_fail(FI_EINVAL, "an address vector is bound already");
	const int error = ol_check_flags(flags, 0, "fi_ep_bind");

	if (!error) {
		endpoint->av = av;
		atomic_fetch_add(&av->users, 1);
	}
	return error;
}

static int bind_shared(struct ol_endpoint *endpoint, struct fid *other)
{
	const bool receives = other->fclass == FI_CLASS_SRX_CTX;
	struct ol_endpoint *shared = receives ? ol_endpoint(other) : NULL;
	atomic_uint *users =
		receives ? &shared->users : ol_shared_tx_users(other, endpoint->domain);

	if (!users || (receives && shared->domain != endpoint->domain))
		return ol_fail(FI_EDOMAIN, "the shared context belongs to another domain");
	if (ol_endpoint_class(endpoint) != FI_CLASS_EP ||
	    (receives ? !!endpoint->shared_rx : !!endpoint->shared_tx_users))
		return ol_fail(FI_EINVAL,
			       "only a plain endpoint binds a shared context, one of each kind");
	if (receives) {
		endpoint->shared_rx = shared;
		endpoint->rx.queue = shared->rx.queue;
	} else {
		endpoint->shared_tx_users = users;
	}
	atomic_fetch_add(users, 1);
	return 0;
}

void ol_endpoint_inherit(struct ol_endpoint *heir, const struct ol_endpoint *endpoint)
{
	if (!heir->av && endpoint->av && !heir->msg_ep)
		bind_av(heir, endpoint->av, 0);
	if (!heir->rx.cq && endpoint->rx.cq && ol_endpoint_takes(heir, FI_RECV))
		bind_cq(heir, cq_of(endpoint->rx.cq),
			FI_RECV | (endpoint->rx.selective ? FI_SELECTIVE_COMPLETION : 0));
	for (size_t i = 0; i < RECEIVE_SLOTS && ol_endpoint_takes(heir, FI_RECV); i++)
		if (!*counter_slot(heir, i) && *counter_slot(endpoint, i))
			bind_counter(heir, ol_cntr_of(*counter_slot(endpoint, i)), counted[i]);
}

static int bind_any(struct ol_endpoint *endpoint, struct fid *other, uint64_t flags)
{
	switch (other ? other->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_CQ:
		return bind_cq(endpoint, ol_api_cq(other), flags);
	case FI_CLASS_CNTR:
		return bind_counter(endpoint, ol_cntr(other), flags);
	case FI_CLASS_AV:
		return bind_av(endpoint, ol_av(other), flags);
	case FI_CLASS_STX_CTX:
	case FI_CLASS_SRX_CTX:
		return flags ? ol_check_flags(flags, 0, "fi_ep_bind")
			     : bind_shared(endpoint, other);
	default:
		return ol_fail(FI_EINVAL, "an endpoint binds queues, counters, shared contexts and "
					  "an address vector");
	}
}

int ol_endpoint_bind_eq(struct ol_endpoint *endpoint, struct ol_eq *eq)
{
	if (endpoint->eq)
		return ol_fail(FI_EINVAL, "an event queue is bound already");
	const int error = ol_eq_bind(eq, endpoint->domain);

	endpoint->eq = error ? NULL : eq;
	return error;
}

void ol_endpoint_unbind_eq(struct ol_endpoint *endpoint)
{
	if (!endpoint->eq)
		return;
	ol_eq_forget(endpoint->eq, &endpoint->handle.fid.fid);
	ol_eq_unbind(endpoint->eq, endpoint->domain);
	endpoint->eq = NULL;
}

int ol_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ol_endpoint *endpoint = ol_endpoint(fid);
	/* Sandia OpenSHMEM binds these to an enabled endpoint. Later transmits are then counted. */
	const bool counts_transmits = other && other->fclass == FI_CLASS_CNTR &&
				      !(flags & ~(FI_SEND | FI_READ | FI_WRITE));

	/* A shared receive context takes receives from the start. */
	if (endpoint->enabled && endpoint->proto && !counts_transmits)
		return ol_fail(FI_EOPBADSTATE, "fi_ep_bind must come before fi_enable");
	if (other && other->fclass == FI_CLASS_EQ)
		return ol_endpoint_bind_eq(endpoint, ol_eq(other));
	/* Messages reach a receive context before it is enabled. */
	ol_control_enter(endpoint->domain);
	const int error = bind_any(endpoint, other, flags);
	ol_control_leave(endpoint->domain);
	return error;
}

void ol_endpoint_lend(struct ol_endpoint *endpoint)
{
	struct ol_endpoint *shared = endpoint->shared_rx;

	if (!shared->av && endpoint->av)
		bind_av(shared, endpoint->av, 0);
	if (!shared->rx.cq && endpoint->rx.cq)
		shared->borrows_cq = !bind_cq(shared, cq_of(endpoint->rx.cq), FI_RECV);
}

/*
 * Drops the bindings that a shared receive context borrowed. Applications close queues and address
 * vectors after their endpoints, but before this context.
 */
static void leave_shared_rx(struct ol_endpoint *shared)
{
	ol_control_enter(shared->domain);
	if (atomic_fetch_sub(&shared->users, 1) == 1) {
		if (shared->av)
			atomic_fetch_sub(&shared->av->users, 1);
		if (shared->borrows_cq) {
			atomic_fetch_sub(&cq_of(shared->rx.cq)->users, 1);
			shared->rx.cq = NULL;
		}
		shared->av = NULL;
		shared->borrows_cq = false;
	}
	ol_control_leave(shared->domain);
}

void ol_endpoint_unbind(struct ol_endpoint *endpoint)
{
	atomic_uint *const users[] = {
		endpoint->tx.cq ? &cq_of(endpoint->tx.cq)->users : NULL,
		endpoint->rx.cq ? &cq_of(endpoint->rx.cq)->users : NULL,
		endpoint->av ? &endpoint->av->users : NULL,
		endpoint->shared_tx_users,
	};

	for (size_t i = 0; i < COUNTER_SLOTS; i++) {
		if (*counter_slot(endpoint, i))
			atomic_fetch_sub(&ol_cntr_of(*counter_slot(endpoint, i))->users, 1);
		*counter_slot(endpoint, i) = NULL;
	}
	for (size_t i = 0; i < ol_count_of(users); i++)
		if (users[i])
			atomic_fetch_sub(users[i], 1);
	if (endpoint->shared_rx)
		leave_shared_rx(endpoint->shared_rx);
	endpoint->tx.cq = endpoint->rx.cq = NULL;
	endpoint->av = NULL;
}

bool ol_endpoint_listens(const struct ol_endpoint *endpoint)
{
	/* A scalable endpoint's contexts may be bound later. */
	return (endpoint->caps & (FI_TRIGGER | FI_COLLECTIVE)) ||
	       ol_endpoint_class(endpoint) == FI_CLASS_SEP ||
	       (endpoint->rx.cq && ol_waitable_sleeps(&cq_of(endpoint->rx.cq)->waitable)) ||
	       (endpoint->rx.counter &&
		ol_waitable_sleeps(&ol_cntr_of(endpoint->rx.counter)->waitable));
}

/* What an endpoint is bound to. Each binding counts as one use of the object. */
#include "api/cntr.h"
#include "api/cq.h"
#include "api/endpoint.h"

#define COUNTER_SLOTS 6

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
	const int error = ol_check_flags(flags, known, "fi_ep_bind");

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
	if (endpoint->av)
		return ol_fail(FI_EINVAL, "an address vector is bound already");
	const int error = ol_check_flags(flags, 0, "fi_ep_bind");

	if (!error) {
		endpoint->av = av;
		atomic_fetch_add(&av->users, 1);
	}
	return error;
}

int ol_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ol_endpoint *endpoint = ol_endpoint(fid);

	if (endpoint->enabled)
		return ol_fail(FI_EOPBADSTATE, "fi_ep_bind must come before fi_enable");
	switch (other ? other->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_CQ:
		return bind_cq(endpoint, ol_api_cq(other), flags);
	case FI_CLASS_CNTR:
		return bind_counter(endpoint, ol_cntr(other), flags);
	case FI_CLASS_AV:
		return bind_av(endpoint, ol_av(other), flags);
	case FI_CLASS_EQ:
		if (endpoint->eq_users)
			return ol_fail(FI_EINVAL, "an event queue is bound already");
		endpoint->eq_users = ol_eq_users(other);
		atomic_fetch_add(endpoint->eq_users, 1);
		return 0;
	default:
		return ol_fail(FI_EINVAL,
			       "an endpoint binds queues, counters and an address vector");
	}
}

void ol_endpoint_unbind(struct ol_endpoint *endpoint)
{
	for (size_t i = 0; i < COUNTER_SLOTS; i++)
		if (*counter_slot(endpoint, i))
			atomic_fetch_sub(&ol_cntr_of(*counter_slot(endpoint, i))->users, 1);
	if (endpoint->tx.cq)
		atomic_fetch_sub(&cq_of(endpoint->tx.cq)->users, 1);
	if (endpoint->rx.cq)
		atomic_fetch_sub(&cq_of(endpoint->rx.cq)->users, 1);
	if (endpoint->av)
		atomic_fetch_sub(&endpoint->av->users, 1);
	if (endpoint->eq_users)
		atomic_fetch_sub(endpoint->eq_users, 1);
}

bool ol_endpoint_listens(const struct ol_endpoint *endpoint)
{
	return (endpoint->caps & FI_TRIGGER) ||
	       (endpoint->rx.cq && ol_waitable_sleeps(&cq_of(endpoint->rx.cq)->waitable)) ||
	       (endpoint->rx.counter &&
		ol_waitable_sleeps(&ol_cntr_of(endpoint->rx.counter)->waitable));
}

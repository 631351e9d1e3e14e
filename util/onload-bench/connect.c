#include "connect.h"

#include <rdma/fi_cm.h>

#include "coordinator.h"

struct fid_pep *listen_for_clients(const struct endpoint *owner)
{
	struct fid_pep *pep;

	check(fi_passive_ep(owner->fabric, owner->info, &pep, NULL), "fi_passive_ep");
	check(fi_pep_bind(pep, &owner->eq->fid, 0), "fi_pep_bind");
	check(fi_listen(pep), "fi_listen");
	return pep;
}

static struct fi_eq_cm_entry await_event(const struct endpoint *owner, uint32_t wanted)
{
	struct fi_eq_cm_entry entry;
	uint32_t type;
	ssize_t result;

	while ((result = fi_eq_sread(owner->eq, &type, &entry, sizeof(entry), -1, 0)) == -FI_EAGAIN)
		continue;
	check(result, "connecting");
	if (type != wanted)
		give_up(STATUS_FAILED, "a connection ended early");
	return entry;
}

static struct fid_ep *open_for(const struct endpoint *owner, struct fi_info *info)
{
	struct fid_ep *ep;

	check(fi_endpoint(owner->domain, info, &ep, NULL), "fi_endpoint");
	check(fi_ep_bind(ep, &owner->eq->fid, 0), "fi_ep_bind");
	check(fi_ep_bind(ep, &owner->cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
	check(fi_enable(ep), "fi_enable");
	return ep;
}

struct fid_ep *accept_client(const struct endpoint *owner)
{
	struct fi_info *info = await_event(owner, FI_CONNREQ).info;
	struct fid_ep *ep = open_for(owner, info);

	check(fi_accept(ep, NULL, 0), "fi_accept");
	fi_freeinfo(info);
	await_event(owner, FI_CONNECTED);
	return ep;
}

struct fid_ep *connect_to(const struct endpoint *owner, const void *address)
{
	struct fid_ep *ep = open_for(owner, owner->info);

	check(fi_connect(ep, address, NULL, 0), "fi_connect");
	await_event(owner, FI_CONNECTED);
	return ep;
}

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "tests/api/support/support.h"

static struct peer *peers[80];
static size_t peer_count;
static uint64_t messages_moved;

struct fi_info *make_hints(const struct options *options)
{
	struct fi_info *hints = fi_allocinfo();
	const bool caller_keys = options->caller_keys || configuration.caller_keys;

	hints->caps = (options->caps ? options->caps : USUAL_CAPS) | options->more_caps;
	if (options->type == FI_EP_MSG)
		hints->caps &= ~FI_DIRECTED_RECV;
	hints->mode = options->mode;
	hints->domain_attr->name = options->domain ? strdup(options->domain) : NULL;
	hints->addr_format = options->addr_format;
	hints->ep_attr->type = options->type ? options->type : FI_EP_RDM;
	hints->domain_attr->threading = options->threading ? options->threading : FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = options->mr_mode ? options->mr_mode
				      : caller_keys    ? 0
						       : PROVIDER_KEYS;
	hints->tx_attr->op_flags = options->tx_flags;
	hints->rx_attr->op_flags = options->rx_flags;
	if (!options->unordered && options->type != FI_EP_DGRAM)
		hints->tx_attr->msg_order = FI_ORDER_SAS | options->more_order;
	hints->rx_attr->msg_order = hints->tx_attr->msg_order;
	return hints;
}

void own(struct peer *peer, struct fid *fid)
{
	assert_true(peer->owned_count < COUNT(peer->owned));
	peer->owned[peer->owned_count++] = fid;
}

struct fid_cq *open_cq(struct peer *peer, struct fi_cq_attr attr)
{
	struct fid_cq *cq;

	if (!attr.format)
		attr.format = FI_CQ_FORMAT_TAGGED;
	assert_code(fi_cq_open(peer->domain, &attr, &cq, peer), 0);
	own(peer, &cq->fid);
	return cq;
}

struct fid_eq *open_eq(struct peer *peer, enum fi_wait_obj wait)
{
	struct fi_eq_attr attr = {.size = 8, .flags = FI_WRITE, .wait_obj = wait};
	struct fid_eq *eq;

	assert_code(fi_eq_open(peer->fabric, &attr, &eq, NULL), 0);
	own(peer, &eq->fid);
	return eq;
}

struct fid_cntr *open_counter(struct peer *peer, enum fi_wait_obj wait)
{
	struct fi_cntr_attr attr = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = wait};
	struct fid_cntr *counter;

	assert_code(fi_cntr_open(peer->domain, &attr, &counter, NULL), 0);
	own(peer, &counter->fid);
	return counter;
}

struct fid_cntr *count_events(struct peer *peer, uint64_t events)
{
	struct fid_cntr *counter = open_counter(peer, FI_WAIT_UNSPEC);

	assert_code(fi_ep_bind(peer->ep, &counter->fid, events), 0);
	return counter;
}

struct fid_ep *open_endpoint(struct peer *peer, struct fi_info *info, struct fid_cq *cq)
{
	const uint64_t selective = peer->options.selective ? FI_SELECTIVE_COMPLETION : 0;
	struct fid_ep *ep;

	assert_code(fi_endpoint(peer->domain, info, &ep, NULL), 0);
	own(peer, &ep->fid);
	assert_code(fi_ep_bind(ep, peer->eq ? &peer->eq->fid : &peer->av->fid, 0), 0);
	assert_code(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV | selective), 0);
	return ep;
}

struct peer *open_peer(const struct options *options)
{
	struct peer *peer = blank(sizeof(*peer));
	struct fi_info *hints = make_hints(options);
	const uint64_t flags = options->node || options->service ? FI_SOURCE : 0;

	peer->options = *options;
	if (options->links)
		setenv("FI_ONLOAD_LINKS", options->links, 1);
	assert_code(fi_getinfo(options->version ? options->version : API_VERSION, options->node,
			       options->service, flags, hints, &peer->info),
		    0);
	fi_freeinfo(hints);
	assert_string_equal(peer->info->fabric_attr->prov_name, "onload");
	assert_code(fi_fabric(peer->info->fabric_attr, &peer->fabric, NULL), 0);
	own(peer, &peer->fabric->fid);
	assert_code(fi_domain(peer->fabric, peer->info, &peer->domain, NULL), 0);
	own(peer, &peer->domain->fid);
	assert_code(fi_av_open(peer->domain, &peer->options.av, &peer->av, NULL), 0);
	own(peer, &peer->av->fid);
	peer->cq = open_cq(peer, options->cq);
	if (options->type == FI_EP_MSG)
		peer->eq = open_eq(peer, FI_WAIT_UNSPEC);
	if (options->state != NO_ENDPOINT)
		peer->ep = open_endpoint(peer, peer->info, peer->cq);
	if (options->state == ENABLED)
		assert_code(fi_enable(peer->ep), 0);
	if (options->links)
		setenv("FI_ONLOAD_LINKS", configuration.link_name, 1);
	assert_true(peer_count < COUNT(peers));
	peers[peer_count++] = peer;
	return peer;
}

fi_addr_t insert_name(struct fid_av *av, const void *name)
{
	fi_addr_t address = FI_ADDR_NOTAVAIL;

	assert_code(fi_av_insert(av, name, 1, &address, 0, NULL), 1);
	assert_int_not_equal(address, FI_ADDR_NOTAVAIL);
	return address;
}

fi_addr_t insert_endpoint(struct fid_av *av, struct fid_ep *ep)
{
	char name[NAME_BYTES];
	size_t length = sizeof(name);

	assert_code(fi_getname(&ep->fid, name, &length), 0);
	return insert_name(av, name);
}

fi_addr_t address_of(struct peer *peer, const struct peer *other)
{
	/* A connected endpoint must ignore it. */
	if (peer->eq)
		return 0x5151515151515151;
	for (size_t i = 0; i < peer->contact_count; i++)
		if (peer->contacts[i].peer == other)
			return peer->contacts[i].address;
	assert_true(peer->contact_count < COUNT(peer->contacts));
	peer->contacts[peer->contact_count].peer = other;
	return peer->contacts[peer->contact_count++].address = insert_endpoint(peer->av, other->ep);
}

void introduce(struct peer *first, struct peer *second)
{
	if (first->options.state != ENABLED)
		return;
	address_of(first, second);
	address_of(second, first);
}

struct fi_onload_traffic traffic(struct fid_ep *ep, enum fi_onload_link link)
{
	struct fi_onload_traffic all[FI_ONLOAD_LINK_COUNT];
	size_t length = sizeof(all);

	assert_code(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_ONLOAD_TRAFFIC, all, &length), 0);
	assert_int_equal(length, sizeof(all));
	return all[link];
}

static void poll_peers(const struct peer *except)
{
	for (size_t i = 0; i < peer_count; i++) {
		if (peers[i] == except || peers[i]->away)
			continue;
		/* Without an engine, only this polls a listener. */
		if (peers[i]->eq)
			fi_eq_read(peers[i]->eq, &(uint32_t){0}, &(struct fi_eq_cm_entry){0},
				   sizeof(struct fi_eq_cm_entry), FI_PEEK);
		for (size_t j = 0; j < peers[i]->owned_count; j++)
			if (peers[i]->owned[j]->fclass == FI_CLASS_CQ)
				fi_cq_read((struct fid_cq *)peers[i]->owned[j], NULL, 0);
	}
}

void progress(void)
{
	poll_peers(NULL);
}

void settle(void)
{
	const uint64_t end = now_ms() + 4;

	for (unsigned round = 0; round < 20 || now_ms() < end; round++)
		progress();
}

static atomic_bool closing;

static void *poll_while_closing(void *peer)
{
	while (closing) {
		poll_peers(peer);
		sched_yield();
	}
	return NULL;
}

static void prove_link(const struct peer *peer, struct fid_ep *ep)
{
	for (int link = 0; link < FI_ONLOAD_LINK_COUNT; link++) {
		const struct fi_onload_traffic moved = traffic(ep, link);

		if (link == (int)configuration.link)
			messages_moved += moved.tx_messages + moved.rx_messages;
		else if (!peer->options.links)
			assert_int_equal(moved.tx_messages + moved.rx_messages, 0);
	}
}

/* Closing waits for acknowledgements, which peers without an engine give only if polled. */
static int with_help(struct peer *peer, int (*end)(struct fid *fid), struct fid *fid)
{
	pthread_t helper;

	if (configuration.engine || peer_count < 2)
		return end(fid);
	closing = true;
	assert_code(pthread_create(&helper, NULL, poll_while_closing, peer), 0);
	const int result = end(fid);

	closing = false;
	pthread_join(helper, NULL);
	return result;
}

static int shut_down_fid(struct fid *fid)
{
	return fi_shutdown((struct fid_ep *)fid, 0);
}

int shut_down(struct peer *peer, struct fid_ep *ep)
{
	return with_help(peer, shut_down_fid, &ep->fid);
}

int close_owned(struct peer *peer, struct fid *fid)
{
	const bool endpoint = fid->fclass == FI_CLASS_EP || fid->fclass == FI_CLASS_SEP;
	size_t at = 0;

	while (peer->owned[at] != fid)
		assert_true(++at < peer->owned_count);
	for (peer->owned_count--; at < peer->owned_count; at++)
		peer->owned[at] = peer->owned[at + 1];
	if (endpoint)
		prove_link(peer, (struct fid_ep *)fid);
	return endpoint || fid->fclass == FI_CLASS_TX_CTX || fid->fclass == FI_CLASS_PEP
		       ? with_help(peer, fi_close, fid)
		       : fi_close(fid);
}

void release(struct peer *peer, struct fid *fid)
{
	assert_code(close_owned(peer, fid), 0);
}

/* Objects of a lower rank depend on those of a higher one. */
static int closing_rank(const struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_MC:
	case FI_CLASS_PEP:
		return -1;
	case FI_CLASS_EP:
	case FI_CLASS_SEP:
	case FI_CLASS_TX_CTX:
	case FI_CLASS_RX_CTX:
		return 0;
	case FI_CLASS_MR:
	case FI_CLASS_SRX_CTX:
	case FI_CLASS_STX_CTX:
		return 1;
	case FI_CLASS_WAIT:
	case FI_CLASS_EQ:
		return 3;
	case FI_CLASS_FABRIC:
		return 4;
	default:
		return 2;
	}
}

void close_peer(struct peer *peer)
{
	size_t at = 0;

	assert_no_completion(peer);
	for (int rank = -1; peer->owned_count; rank++)
		for (size_t i = peer->owned_count; i--;)
			if (closing_rank(peer->owned[i]) == rank)
				release(peer, peer->owned[i]);
	fi_freeinfo(peer->info);
	free(peer->early);
	while (peers[at] != peer)
		at++;
	peers[at] = peers[--peer_count];
}

void forget_peers(void)
{
	peer_count = 0;
}

uint64_t close_peers(void)
{
	for (size_t i = 0; i < peer_count; i++)
		peers[i]->away = false;
	while (peer_count)
		close_peer(peers[0]);
	const uint64_t moved = messages_moved;
	messages_moved = 0;
	return moved;
}

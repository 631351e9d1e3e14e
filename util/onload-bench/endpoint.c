#include "endpoint.h"

#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "connect.h"
#include "rank.h"
#include "support.h"

#define API_VERSION FI_VERSION(1, 17)
#define PAGE (4 * OL_KIB)

/* A window has separate buffers up to this total, so that it measures no cache misses of ours. */
#define WINDOW_BYTES (256 * OL_KIB)

static struct fi_info *make_hints(const struct contestant *contestant, const struct needs *needs)
{
	struct fi_info *const hints = fi_allocinfo();

	if (!hints)
		give_up(STATUS_FAILED, "out of memory");
	hints->caps = needs->caps ? needs->caps : FI_TAGGED;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = contestant->type;
	if (hints->caps & FI_TAGGED)
		hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = contestant->threading;
	hints->domain_attr->data_progress = contestant->progress;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
				      FI_MR_PROV_KEY |
				      (contestant->type == FI_EP_MSG ? 0 : FI_MR_ENDPOINT);
	hints->domain_attr->name = contestant->domain ? copy_text(contestant->domain) : NULL;
	hints->fabric_attr->prov_name = copy_text(contestant->provider);
	return hints;
}

struct fi_info *endpoint_find(struct rank *rank, const struct needs *needs)
{
	const struct contestant *const contestant = rank->contestant;
	struct fi_info *const hints = make_hints(contestant, needs);
	struct fi_info *offers;

	check(fi_getinfo(API_VERSION, contestant->node, NULL, contestant->node ? FI_SOURCE : 0,
			 hints, &offers),
	      "fi_getinfo");
	/* "tcp" means tcp itself if that will do, though tcp;ofi_rxm may be listed before it. */
	const struct fi_info *offer = offers;

	while (offer && strcasecmp(offer->fabric_attr->prov_name, contestant->provider) != 0)
		offer = offer->next;
	struct fi_info *const info = fi_dupinfo(offer ? offer : offers);

	if (!info)
		give_up(STATUS_FAILED, "out of memory");
	if (needs->size > info->ep_attr->max_msg_size)
		give_up(STATUS_UNSUPPORTED, "its largest message is %zu bytes",
			info->ep_attr->max_msg_size);
	snprintf(rank->provider, sizeof(rank->provider), "%s on %s", info->fabric_attr->prov_name,
		 info->domain_attr->name);
	fi_freeinfo(offers);
	fi_freeinfo(hints);
	return info;
}

/* Its period is prime, so that a piece in the wrong place shows. */
static void write_pattern(uint8_t *buffer, size_t size)
{
	size_t done = ol_min(size, 251);

	for (size_t i = 0; i < done; i++)
		buffer[i] = (uint8_t)(i + 1);
	for (; done < size; done *= 2)
		memcpy(buffer + done, buffer, ol_min(done, size - done));
}

static void make_buffers(struct endpoint *endpoint, size_t size, size_t depth)
{
	endpoint->size = size;
	endpoint->stride = ol_round_up(ol_max(size, 1), OL_CACHE_LINE);
	endpoint->slots = 1;
	while (2 * endpoint->slots <= ol_min(depth, WINDOW_BYTES / endpoint->stride))
		endpoint->slots *= 2;
	const size_t half = ol_round_up(endpoint->slots * endpoint->stride, PAGE);

	endpoint->memory_size = PAGE + 2 * half;
	endpoint->memory = mmap(NULL, endpoint->memory_size, PROT_READ | PROT_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	if (endpoint->memory == MAP_FAILED)
		give_up(STATUS_FAILED, "cannot map %zu bytes: %m", endpoint->memory_size);
	endpoint->outgoing = endpoint->memory + PAGE;
	endpoint->incoming = endpoint->outgoing + half;
	for (size_t i = 0; i < endpoint->slots; i++)
		write_pattern(endpoint->outgoing + endpoint_slot(endpoint, i), size);
	endpoint_wipe(endpoint);

	size_t contexts = 8;

	while (contexts < 2 * depth + 4)
		contexts *= 2;
	endpoint->contexts = allocate(contexts, sizeof(*endpoint->contexts));
	endpoint->context_mask = contexts - 1;
}

static void register_buffers(struct endpoint *endpoint, bool remote)
{
	const int mode = endpoint->info->domain_attr->mr_mode;
	const uint64_t access =
		remote ? FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE : FI_SEND | FI_RECV;
	static _Atomic uint64_t next_key = 1;

	if (!remote && !(mode & FI_MR_LOCAL))
		return;
	check(fi_mr_reg(endpoint->domain, endpoint->memory, endpoint->memory_size, access, 0,
			next_key++, 0, &endpoint->mr, NULL),
	      "fi_mr_reg");
	if (mode & FI_MR_ENDPOINT) {
		check(fi_mr_bind(endpoint->mr, &endpoint->ep->fid, 0), "fi_mr_bind");
		check(fi_mr_enable(endpoint->mr), "fi_mr_enable");
	}
	endpoint->descriptor = fi_mr_desc(endpoint->mr);
}

static bool is_connected(const struct endpoint *endpoint)
{
	return endpoint->info->ep_attr->type == FI_EP_MSG;
}

static void open_domain(struct endpoint *endpoint)
{
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};

	check(fi_fabric(endpoint->info->fabric_attr, &endpoint->fabric, NULL), "fi_fabric");
	check(fi_domain(endpoint->fabric, endpoint->info, &endpoint->domain, NULL), "fi_domain");
	if (is_connected(endpoint))
		check(fi_eq_open(endpoint->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC},
				 &endpoint->eq, NULL),
		      "fi_eq_open");
	else
		check(fi_av_open(endpoint->domain, &av_attr, &endpoint->av, NULL), "fi_av_open");
}

/* A connected endpoint is left without its `ep`. */
static void open_any(struct endpoint *endpoint, struct fi_info *info, const struct needs *needs,
		     const struct endpoint *sibling)
{
	const size_t depth = ol_max(needs->depth, 1);
	struct fi_cq_attr cq_attr = {.size = ol_max(2 * depth + 4, 64),
				     .format = FI_CQ_FORMAT_TAGGED,
				     .wait_obj = needs->blocking ? FI_WAIT_UNSPEC : FI_WAIT_NONE};

	if (!info)
		give_up(STATUS_FAILED, "fi_dupinfo: out of memory");
	*endpoint = (struct endpoint){.info = info, .inject_size = info->tx_attr->inject_size};
	make_buffers(endpoint, needs->size, depth);
	if (sibling) {
		endpoint->domain = sibling->domain;
		endpoint->av = sibling->av;
		endpoint->borrows_domain = true;
	} else {
		open_domain(endpoint);
	}
	check(fi_cq_open(endpoint->domain, &cq_attr, &endpoint->cq, NULL), "fi_cq_open");
	if (!is_connected(endpoint)) {
		check(fi_endpoint(endpoint->domain, info, &endpoint->ep, NULL), "fi_endpoint");
		check(fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0), "fi_ep_bind");
		check(fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV),
		      "fi_ep_bind");
		check(fi_enable(endpoint->ep), "fi_enable");
	}
	register_buffers(endpoint, needs->caps & (FI_RMA | FI_ATOMIC));
}

static void need_addresses(const struct endpoint *endpoint)
{
	if (is_connected(endpoint))
		give_up(STATUS_UNSUPPORTED, "the measure needs addresses, which FI_EP_MSG lacks");
}

void endpoint_open(struct endpoint *endpoint, struct fi_info *info, const struct needs *needs,
		   const struct endpoint *sibling)
{
	open_any(endpoint, info, needs, sibling);
	need_addresses(endpoint);
}

void endpoint_close(struct endpoint *endpoint)
{
	if (endpoint->ep)
		check(fi_close(&endpoint->ep->fid), "closing the endpoint");
	if (endpoint->pep)
		check(fi_close(&endpoint->pep->fid), "closing the listener");
	if (!endpoint->info)
		return;
	if (endpoint->mr)
		check(fi_close(&endpoint->mr->fid), "closing the memory region");
	check(fi_close(&endpoint->cq->fid), "closing the completion queue");
	if (!endpoint->borrows_domain) {
		check(fi_close(endpoint->av ? &endpoint->av->fid : &endpoint->eq->fid),
		      "closing the address vector or event queue");
		check(fi_close(&endpoint->domain->fid), "closing the domain");
		check(fi_close(&endpoint->fabric->fid), "closing the fabric");
	}
	fi_freeinfo(endpoint->info);
	munmap(endpoint->memory, endpoint->memory_size);
	free(endpoint->contexts);
	*endpoint = (struct endpoint){0};
}

size_t endpoint_card(const struct endpoint *endpoint, struct card *card)
{
	size_t length = sizeof(card->name);

	*card = (struct card){.key = endpoint->mr ? fi_mr_key(endpoint->mr) : 0,
			      .address =
				      endpoint->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR
					      ? (uintptr_t)endpoint->incoming
					      : (uint64_t)(endpoint->incoming - endpoint->memory)};
	if (endpoint->pep || endpoint->ep)
		check(fi_getname(endpoint->pep ? &endpoint->pep->fid : &endpoint->ep->fid,
				 card->name, &length),
		      "fi_getname");
	return length;
}

void endpoint_meet(struct endpoint *endpoint, const void *card)
{
	need_addresses(endpoint);
	memcpy(&endpoint->peer_card, card, sizeof(endpoint->peer_card));
	const int inserted =
		fi_av_insert(endpoint->av, endpoint->peer_card.name, 1, &endpoint->peer, 0, NULL);

	check(inserted ? inserted : -FI_EADDRNOTAVAIL, "fi_av_insert");
}

static void connect_pair(struct endpoint *endpoint, const void *card)
{
	memcpy(&endpoint->peer_card, card, sizeof(endpoint->peer_card));
	endpoint->ep = endpoint->pep ? accept_client(endpoint)
				     : connect_to(endpoint, endpoint->peer_card.name);
}

struct endpoint *endpoint_pair(struct rank *rank, const struct needs *needs)
{
	struct endpoint *const endpoint = &rank->endpoint;
	struct card card;

	if (rank->contestant->free_helpers)
		rank_unpin(rank);
	open_any(endpoint, endpoint_find(rank, needs), needs, NULL);
	if (is_connected(endpoint) && rank->index % 2 == 0)
		endpoint->pep = listen_for_clients(endpoint);
	rank_take_cpu(rank);
	endpoint->yields =
		rank->measure->placement == PLACE_CROWDED || rank->options->cpu_count < 2;
	endpoint_card(endpoint, &card);
	rank_share(rank, &card, sizeof(card));
	if ((rank->index ^ 1) < rank->count)
		(is_connected(endpoint) ? connect_pair : endpoint_meet)(
			endpoint, rank->shared[rank->index ^ 1].text);
	rank_barrier(rank);
	return endpoint;
}

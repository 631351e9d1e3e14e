#include "api/info.h"

#include <stdlib.h>
#include <string.h>

#include "api/address.h"
#include "api/domain.h"
#include "api/nic.h"
#include "api/selection.h"
#include "link/links.h"
#include "proto/core/sendq.h"

/*
 * Set when ofi_rxm or ofi_rxd asks. They get no answer, or they would be listed ahead of plain
 * onload.
 */
#define ASKED_BY_UTILITY (1ULL << 59)

/* The application's hints, with every missing part zero. */
struct wishes {
	bool given;
	uint64_t caps;
	uint64_t mode;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
};

/* A class of transfers that names no direction has them all. */
static uint64_t with_directions(uint64_t caps)
{
	if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & (FI_SEND | FI_RECV)))
		caps |= FI_SEND | FI_RECV;
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & OL_ACCESS_CAPS))
		caps |= OL_ACCESS_CAPS;
	return caps;
}

static struct wishes wishes_of(const struct fi_info *hints)
{
	struct wishes wishes = {.given = hints && hints->domain_attr};

	if (!hints) {
		wishes.caps = ol_mpich_wants_triggers() ? FI_TRIGGER | FI_RMA_EVENT : 0;
		return wishes;
	}
	if (hints->tx_attr)
		wishes.tx = *hints->tx_attr;
	if (hints->rx_attr)
		wishes.rx = *hints->rx_attr;
	if (hints->ep_attr)
		wishes.ep = *hints->ep_attr;
	if (hints->domain_attr)
		memcpy(&wishes.domain, hints->domain_attr, OL_OLDEST_DOMAIN_ATTR_SIZE);
	wishes.caps =
		with_directions(hints->caps) | wishes.tx.caps | wishes.rx.caps | wishes.domain.caps;
	if (ol_mtl_wants_contexts(hints))
		wishes.caps |= FI_NAMED_RX_CTX;
	wishes.mode = hints->mode;
	return wishes;
}

static uint64_t choose_caps(uint64_t asked, enum fi_ep_type type)
{
	const uint64_t classes = asked & OL_CLASS_CAPS ? 0 : OL_CLASS_CAPS | FI_DIRECTED_RECV;
	uint64_t caps = with_directions(asked | classes | OL_COMM_CAPS);

	if ((caps & FI_MSG) && (caps & FI_RECV))
		caps |= FI_MULTI_RECV;
	return (caps | FI_FENCE) & ol_caps_of(type);
}

static int choose_mr_mode(uint32_t version, const struct wishes *wishes, bool has_device)
{
	const int asked = wishes->domain.mr_mode;

	if (asked == OL_MR_BASIC || asked == OL_MR_SCALABLE)
		return asked;
	if (version && version < FI_VERSION(1, 5))
		return OL_MR_SCALABLE;
	if (!has_device || (wishes->given && (asked & OL_MR_NATIVE) != OL_MR_NATIVE))
		return 0;
	if (!(wishes->caps & FI_RMA_EVENT))
		return OL_MR_NATIVE;
	/*
	 * Provider keys let the adapter serve RMA, which it cannot count. So they need an
	 * application that says which regions are counted.
	 */
	return asked & FI_MR_RMA_EVENT ? OL_MR_NATIVE | FI_MR_RMA_EVENT : 0;
}

/* Hints that name capabilities but no order get no order, and so do not pay for one. */
static uint64_t choose_order(const struct wishes *wishes)
{
	const uint64_t asked = wishes->tx.msg_order | wishes->rx.msg_order;
	const bool sized = wishes->ep.max_order_raw_size || wishes->ep.max_order_war_size ||
			   wishes->ep.max_order_waw_size;

	return asked || sized || !(wishes->caps & OL_CLASS_CAPS) ? asked | OL_USUAL_ORDER : 0;
}

void ol_info_fill_tx(struct fi_tx_attr *tx, uint64_t caps, uint64_t order, size_t length_max)
{
	tx->caps = caps & OL_TX_CAPS;
	tx->msg_order = order;
	tx->inject_size = ol_min(length_max, OL_INJECT_MAX);
	tx->size = tx->size ? tx->size : OL_SENDQ_MAX;
	tx->iov_limit = OL_VECTOR_MAX;
	tx->rma_iov_limit = OL_VECTOR_MAX;
}

void ol_info_fill_rx(struct fi_rx_attr *rx, uint64_t caps, uint64_t order)
{
	rx->caps = caps & OL_RX_CAPS;
	rx->msg_order = order;
	rx->size = rx->size ? rx->size : OL_SENDQ_MAX;
	rx->iov_limit = OL_VECTOR_MAX;
}

static void fill_endpoint(struct fi_info *info, const struct wishes *wishes, enum fi_ep_type type)
{
	const bool datagram = type == FI_EP_DGRAM;
	const uint64_t order = datagram ? 0 : choose_order(wishes);
	const size_t ordered_size = order ? SIZE_MAX : 0;

	info->caps = choose_caps(wishes->caps, type);
	info->tx_attr->op_flags = wishes->tx.op_flags;
	info->tx_attr->size = wishes->tx.size;
	info->tx_attr->tclass = wishes->tx.tclass;
	ol_info_fill_tx(info->tx_attr, info->caps, order, datagram ? OL_DATAGRAM_MAX : SIZE_MAX);

	info->rx_attr->op_flags = wishes->rx.op_flags;
	info->rx_attr->size = wishes->rx.size;
	ol_info_fill_rx(info->rx_attr, info->caps, order);

	info->ep_attr->type = type;
	info->ep_attr->protocol = OL_PROTOCOL;
	info->ep_attr->protocol_version = OL_WIRE_VERSION;
	info->ep_attr->max_msg_size = datagram ? OL_DATAGRAM_MAX : SIZE_MAX;
	info->ep_attr->max_order_raw_size = ordered_size;
	info->ep_attr->max_order_war_size = ordered_size;
	info->ep_attr->max_order_waw_size = ordered_size;
	/* Any split of the 64 bits works, so the application's own is as good as ours. */
	info->ep_attr->mem_tag_format =
		wishes->ep.mem_tag_format ? wishes->ep.mem_tag_format : 0xaaaaaaaaaaaaaaaa;
	/* fabtests insists on this mode when it offers it. The prefix has no bytes. */
	info->mode = info->tx_attr->mode = info->rx_attr->mode = wishes->mode & FI_MSG_PREFIX;
}

/* MPIs change their paths when they see several contexts or shared ones, so those need a hint. */
static void fill_contexts(struct fi_info *info, const struct wishes *wishes)
{
	const size_t tx = ol_max(wishes->ep.tx_ctx_cnt, 1);
	const size_t rx = ol_max(wishes->ep.rx_ctx_cnt, 1);
	const struct fi_domain_attr *asked = &wishes->domain;
	struct fi_domain_attr *domain = info->domain_attr;
	const bool scalable = (wishes->caps & FI_NAMED_RX_CTX) ||
			      (tx > 1 && tx != FI_SHARED_CONTEXT) ||
			      (rx > 1 && rx != FI_SHARED_CONTEXT) || asked->max_ep_tx_ctx > 1 ||
			      asked->max_ep_rx_ctx > 1;

	info->ep_attr->tx_ctx_cnt = tx;
	info->ep_attr->rx_ctx_cnt = rx;
	domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = scalable ? OL_CONTEXTS_MAX : 1;
	domain->max_ep_stx_ctx =
		tx == FI_SHARED_CONTEXT || asked->max_ep_stx_ctx ? OL_OBJECTS_MAX : 0;
	domain->max_ep_srx_ctx =
		rx == FI_SHARED_CONTEXT || asked->max_ep_srx_ctx ? OL_OBJECTS_MAX : 0;
}

static void fill_domain(struct fi_domain_attr *domain, const struct fi_domain_attr *asked,
			bool engine)
{
	const enum fi_progress usual = engine ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;

	domain->threading = asked->threading ? asked->threading : FI_THREAD_SAFE;
	domain->control_progress =
		asked->control_progress ? asked->control_progress : FI_PROGRESS_AUTO;
	domain->data_progress = asked->data_progress ? asked->data_progress : usual;
	domain->resource_mgmt = FI_RM_ENABLED;
	domain->av_type = asked->av_type;
	domain->mr_key_size = sizeof(uint64_t);
	domain->cq_data_size = sizeof(uint64_t);
	domain->cq_cnt = domain->ep_cnt = domain->cntr_cnt = OL_OBJECTS_MAX;
	domain->tx_ctx_cnt = domain->rx_ctx_cnt = OL_OBJECTS_MAX;
	domain->mr_iov_limit = 1;
	domain->mr_cnt = OL_REGIONS_MAX;
	domain->max_err_data = OL_ERR_DATA_MAX;
	domain->tclass = asked->tclass;
	if (fi_version() >= FI_VERSION(2, 5)) {
		struct ol_newer_domain_attr *newer =
			(void *)((char *)domain + OL_OLDEST_DOMAIN_ATTR_SIZE);

		newer->max_cntr_value = newer->max_err_cntr_value = UINT64_MAX;
	}
}

static void *copy_address(uint32_t format, const struct ol_name *name, size_t *length)
{
	union ol_address *address = calloc(1, sizeof(*address));

	*length = address ? ol_address_write(format, name, address) : 0;
	return address;
}

/* What the entries of one answer share. */
struct offer {
	const struct fi_info *hints;
	struct wishes wishes;
	struct ol_settings settings;
	struct ol_adapters adapters;
	int mr_mode;
	struct kind {
		enum fi_ep_type type;
		struct ol_route route;
	} kinds[3];
	size_t kind_count;
};

/* `adapter` is NULL if there is none. */
static struct fi_info *make_info(const struct offer *offer, const struct kind *kind,
				 const char *domain, const struct ol_hca_port_report *adapter)
{
	const struct ol_route *route = &kind->route;
	const bool has_nic = adapter || *route->iface.name;
	/*
	 * libfabric allocates the fi_info, since its structures may be longer than our headers
	 * know.
	 */
	struct fi_info *info = OL_RUNNING(fi_dupinfo)(NULL);

	if (!info)
		return NULL;
	fill_endpoint(info, &offer->wishes, kind->type);
	fill_domain(info->domain_attr, &offer->wishes.domain, offer->settings.engine);
	fill_contexts(info, &offer->wishes);
	info->domain_attr->caps = info->caps & OL_DOMAIN_CAPS;
	info->domain_attr->mr_mode = offer->mr_mode;
	info->domain_attr->name = strdup(domain);
	info->fabric_attr->name = strdup(OL_NAME);
	info->addr_format = route->format;
	info->src_addr = copy_address(route->format, &route->source, &info->src_addrlen);
	if (route->has_destination)
		info->dest_addr =
			copy_address(route->format, &route->destination, &info->dest_addrlen);
	if (has_nic)
		info->nic = adapter ? ol_nic_of_adapter(adapter) : ol_nic_of_iface(&route->iface);
	/* That domain chooses its rails itself, so no runtime should place it. */
	if (info->nic && !strcmp(domain, OL_NAME))
		*info->nic->bus_attr = (struct fi_bus_attr){.bus_type = FI_BUS_UNKNOWN};
	if (kind->type == FI_EP_MSG && offer->hints)
		info->handle = offer->hints->handle;
	if (info->domain_attr->name && info->fabric_attr->name && info->src_addr &&
	    (info->dest_addr || !route->has_destination) && (info->nic || !has_nic))
		return info;
	OL_RUNNING(fi_freeinfo)(info);
	return NULL;
}

/* A fault in the settings goes to stderr, whatever the log level. */
static int check_settings(struct ol_settings *settings, struct ol_adapters *adapters)
{
	struct ol_pipeline_config config;
	struct ol_reason reason;
	int error = ol_settings_read(settings, &reason);

	if (!error)
		error = ol_pipeline_config_make(&config, settings->pipeline, OL_IN_ORDER, 0,
						&reason);
	if (!error && (!ol_links_probe_device(settings, adapters, &reason) ||
		       !ol_links_need_device(settings)))
		return 0;
	ol_alert("%s", reason.text);
	return error ? error : -FI_ENODATA;
}

/* Adds a type of endpoint to the offer, if it can meet the hints. */
static int add_kind(struct offer *offer, enum fi_ep_type type, const char *node,
		    const char *service, uint64_t flags, struct ol_reason *reason)
{
	struct fi_info typed = offer->hints ? *offer->hints : (struct fi_info){0};
	struct fi_ep_attr ep = offer->wishes.ep;
	struct kind *kind = &offer->kinds[offer->kind_count];

	ep.type = kind->type = type;
	typed.ep_attr = &ep;
	int error = ol_info_check_hints(&typed, reason);

	if (!error && offer->kind_count &&
	    (type != FI_EP_MSG || ol_format_is_socket(offer->kinds->route.format)))
		kind->route = offer->kinds->route;
	else if (!error)
		error = ol_route_find(&offer->settings, node, service, flags, &typed, &kind->route,
				      reason);
	offer->kind_count += !error;
	return error;
}

/* An open domain that works in another way is left out, so that the caller opens a second one. */
static void refer_to_open_objects(struct fi_info *info, const struct fi_info *hints)
{
	struct fid_domain *domain = hints->domain_attr ? hints->domain_attr->domain : NULL;

	if (hints->fabric_attr)
		info->fabric_attr->fabric = hints->fabric_attr->fabric;
	if (domain && ol_domain_fits(ol_domain(domain), info)) {
		info->domain_attr->domain = domain;
		info->fabric_attr->fabric = &ol_domain(domain)->fabric->fid;
	}
}

/* Appends a domain's entries at `*end`, and moves that on. False without memory. */
static bool add_domain(const struct offer *offer, const char *domain,
		       const struct ol_hca_port_report *adapter, struct fi_info ***end)
{
	for (size_t i = 0; i < offer->kind_count; i++) {
		struct fi_info *info = **end = make_info(offer, &offer->kinds[i], domain, adapter);

		if (!info)
			return false;
		if (offer->hints)
			refer_to_open_objects(info, offer->hints);
		*end = &info->next;
	}
	return true;
}

/*
 * Whether adapters are listed although the hints name no domain. MPICH opens every one that it is
 * shown, and crashes on one that hwloc lacks. So callers that ask for tags, as all MPIs do, get
 * only the domain that uses all adapters anyway.
 */
static bool lists_adapters(const struct offer *offer)
{
	return offer->settings.list_adapters || !(offer->wishes.caps & FI_TAGGED) ||
	       ol_hints_only_list(offer->hints);
}

/* A worse adapter is offered only by name, or a runtime that takes the nearest might land on it. */
static int list_domains(const struct offer *offer, struct fi_info **list)
{
	const struct ol_adapters *adapters = &offer->adapters;
	const char *wanted = offer->wishes.domain.name;
	struct fi_info **end = list;
	bool whole = true;

	*list = NULL;
	if (!wanted || !strcmp(wanted, OL_NAME))
		whole = add_domain(offer, OL_NAME, adapters->count ? adapters->ports : NULL, &end);
	for (const struct ol_hca_port_report *port = adapters->ports;
	     whole && port < adapters->ports + adapters->count; port++)
		if (wanted ? !strcmp(wanted, port->device) : port->chosen && lists_adapters(offer))
			whole = add_domain(offer, port->device, port, &end);
	if (whole)
		return *list ? 0 : ol_domain_refuse_name(FI_ENODATA, wanted);
	OL_RUNNING(fi_freeinfo)(*list);
	*list = NULL;
	return ol_fail_system(ENOMEM, "describe the provider");
}

static int answer(uint32_t version, const char *node, const char *service, uint64_t flags,
		  const struct fi_info *hints, struct fi_info **info)
{
	struct offer offer = {.hints = hints, .wishes = wishes_of(hints)};
	const struct ol_settings *settings = &offer.settings;
	const enum fi_ep_type type = offer.wishes.ep.type;
	struct ol_reason reason;
	const int error = check_settings(&offer.settings, &offer.adapters);

	if (error)
		return error;
	if (ol_info_check_hints(hints, &reason) ||
	    ol_info_check_newer_hints(version, hints, &reason))
		return ol_fail(FI_ENODATA, "%s", reason.text);
	if (!settings->engine && offer.wishes.domain.data_progress == FI_PROGRESS_AUTO)
		return ol_fail(FI_ENODATA, "domain_attr->data_progress asks for FI_PROGRESS_AUTO, "
					   "which FI_ONLOAD_PROGRESS=caller rules out");
	if (add_kind(&offer, type ? type : FI_EP_RDM, node, service, flags, &reason)) {
		if (settings->iface_count && !node && !service)
			ol_alert("%s", reason.text);
		else
			ol_warn("%s", reason.text);
		return -FI_ENODATA;
	}
	if (type == FI_EP_UNSPEC) {
		add_kind(&offer, FI_EP_DGRAM, node, service, flags, &reason);
		add_kind(&offer, FI_EP_MSG, node, service, flags, &reason);
	}
	offer.mr_mode =
		choose_mr_mode(version, &offer.wishes,
			       offer.adapters.count && ol_settings_allow(settings, OL_LINK_RC));
	return list_domains(&offer, info);
}

static bool holds_foreign_object(const struct fi_info *hints)
{
	const struct fid_fabric *fabric = hints->fabric_attr ? hints->fabric_attr->fabric : NULL;
	const struct fid_domain *domain = hints->domain_attr ? hints->domain_attr->domain : NULL;

	return (fabric && !ol_fabric_is_ours(fabric)) || (domain && !ol_domain_is_ours(domain));
}

/*
 * Open MPI asks for device memory first and then again without, so that refusal is reported only if
 * the provider never starts.
 */
static atomic_bool refused_device_memory;
static atomic_bool answered;

void ol_getinfo_cleanup(void)
{
	if (refused_device_memory && !answered)
		ol_alert("fi_getinfo failed: caps asks for FI_HMEM, which is not supported; turn "
			 "off the application's use of device memory");
}

int ol_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
	       const struct fi_info *hints, struct fi_info **info)
{
	struct ol_startup startup;

	if ((flags & ASKED_BY_UTILITY) || (hints && holds_foreign_object(hints)))
		return -FI_ENODATA;
	const bool named = ol_provider_is_named(hints);

	if (!named && !ol_hints_only_list(hints)) {
		ol_info("onload is used only when named; set FI_PROVIDER=onload");
		return -FI_ENODATA;
	}
	ol_settings_check_names();
	if (!named)
		return answer(version, node, service, flags, hints, info);
	if (hints && (hints->caps & FI_HMEM)) {
		refused_device_memory = true;
		return ol_fail(FI_ENODATA, "caps asks for FI_HMEM, which is not supported");
	}
	ol_startup_begin(&startup);
	const int error = answer(version, node, service, flags, hints, info);

	if (!error)
		answered = true;
	return ol_startup_end(&startup, "fi_getinfo", error);
}

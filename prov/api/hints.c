/* Whether hints can be met. Everything is checked against a list of what works. */
#include <string.h>

#include "api/address.h"
#include "api/info.h"
#include "proto/core/ep.h"

uint64_t ol_caps_of(enum fi_ep_type type)
{
	if (type == FI_EP_MSG)
		return OL_CONNECTED_CAPS;
	return type == FI_EP_DGRAM ? OL_DATAGRAM_CAPS
				   : OL_USUAL_CAPS | OL_HINTED_CAPS | OL_HINTED_ADDRESS_CAPS;
}

static int check_bits(const char *field, uint64_t asked, uint64_t offered, enum fi_type type,
		      struct ol_reason *reason)
{
	const uint64_t missing = asked & ~offered;
	char names[160] = "";

	if (!missing)
		return 0;
	fi_tostr_r(names, sizeof(names), &missing, type);
	return ol_explain(reason, FI_ENODATA, "%s asks for %s (%#llx), which is not supported",
			  field, names, (unsigned long long)missing);
}

static int check_limit(const char *field, uint64_t asked, uint64_t limit, struct ol_reason *reason)
{
	if (asked <= limit)
		return 0;
	return ol_explain(reason, FI_ENODATA, "%s asks for %llu, and the limit is %llu", field,
			  (unsigned long long)asked, (unsigned long long)limit);
}

static int check_name(const char *field, const char *name, struct ol_reason *reason)
{
	if (!name || !strcmp(name, OL_NAME))
		return 0;
	return ol_explain(reason, FI_ENODATA, "%s is \"%.64s\", and the only one is " OL_NAME,
			  field, name);
}

#define LIMIT(attr, field, limit) check_limit(#attr "->" #field, hints->attr->field, limit, reason)
#define BITS(attr, field, offered, type)                                                           \
	check_bits(#attr "->" #field, hints->attr->field, offered, type, reason)

/* Applications copy the endpoint's capabilities into both directions, so either may have all. */
static bool refuses_directions(const struct fi_info *hints, uint64_t caps, bool datagram,
			       struct ol_reason *reason)
{
	const uint64_t order = datagram ? 0 : OL_USUAL_ORDER | OL_STRICT_ORDER | FI_ORDER_RMA_WAW;

	if (hints->tx_attr &&
	    (BITS(tx_attr, caps, caps, FI_TYPE_CAPS) ||
	     BITS(tx_attr, op_flags, OL_TX_OP_FLAGS, FI_TYPE_OP_FLAGS) ||
	     BITS(tx_attr, msg_order, order, FI_TYPE_MSG_ORDER) ||
	     BITS(tx_attr, comp_order, 0, FI_TYPE_MSG_ORDER) ||
	     LIMIT(tx_attr, inject_size, datagram ? OL_DATAGRAM_MAX : OL_INJECT_MAX) ||
	     LIMIT(tx_attr, size, OL_QUEUE_SIZE) || LIMIT(tx_attr, iov_limit, OL_VECTOR_MAX) ||
	     LIMIT(tx_attr, rma_iov_limit, OL_VECTOR_MAX)))
		return true;
	return hints->rx_attr &&
	       (BITS(rx_attr, caps, caps, FI_TYPE_CAPS) ||
		BITS(rx_attr, op_flags, OL_RX_OP_FLAGS | OL_LEVEL_FLAGS, FI_TYPE_OP_FLAGS) ||
		BITS(rx_attr, msg_order, order, FI_TYPE_MSG_ORDER) ||
		BITS(rx_attr, comp_order, 0, FI_TYPE_MSG_ORDER) ||
		LIMIT(rx_attr, size, OL_QUEUE_SIZE) || LIMIT(rx_attr, iov_limit, OL_VECTOR_MAX));
}

static bool refuses_endpoint(const struct fi_info *hints, bool datagram, struct ol_reason *reason)
{
	const enum fi_ep_type type = hints->ep_attr->type;
	const size_t contexts = type == FI_EP_MSG ? 1 : OL_CONTEXTS_MAX;

	if (type != FI_EP_UNSPEC && type != FI_EP_RDM && type != FI_EP_DGRAM && type != FI_EP_MSG)
		return ol_explain(reason, FI_ENODATA,
				  "ep_attr->type must be FI_EP_RDM, FI_EP_MSG or FI_EP_DGRAM");
	if (hints->ep_attr->protocol != FI_PROTO_UNSPEC && hints->ep_attr->protocol != OL_PROTOCOL)
		return ol_explain(reason, FI_ENODATA, "ep_attr->protocol is another provider's");
	/*
	 * Applications ask for SIZE_MAX to mean no limit. That is granted, since no buffer exceeds
	 * ours.
	 */
	return LIMIT(ep_attr, max_msg_size, datagram ? OL_DATAGRAM_MAX : SIZE_MAX) ||
	       LIMIT(ep_attr, max_order_raw_size, datagram ? 0 : SIZE_MAX) ||
	       LIMIT(ep_attr, max_order_war_size, datagram ? 0 : SIZE_MAX) ||
	       LIMIT(ep_attr, max_order_waw_size, datagram ? 0 : SIZE_MAX) ||
	       LIMIT(ep_attr, protocol_version, OL_WIRE_VERSION) ||
	       (hints->ep_attr->tx_ctx_cnt != FI_SHARED_CONTEXT &&
		LIMIT(ep_attr, tx_ctx_cnt, contexts)) ||
	       (hints->ep_attr->rx_ctx_cnt != FI_SHARED_CONTEXT &&
		LIMIT(ep_attr, rx_ctx_cnt, contexts)) ||
	       LIMIT(ep_attr, auth_key_size, 0);
}

static bool refuses_domain(const struct fi_info *hints, uint64_t caps, struct ol_reason *reason)
{
	return BITS(domain_attr, caps, caps & OL_DOMAIN_CAPS, FI_TYPE_CAPS) ||
	       LIMIT(domain_attr, threading, FI_THREAD_ENDPOINT) ||
	       LIMIT(domain_attr, control_progress, OL_PROGRESS_CONTROL_UNIFIED) ||
	       LIMIT(domain_attr, data_progress, OL_PROGRESS_CONTROL_UNIFIED) ||
	       LIMIT(domain_attr, resource_mgmt, FI_RM_ENABLED) ||
	       LIMIT(domain_attr, av_type, FI_AV_TABLE) ||
	       LIMIT(domain_attr, mr_key_size, sizeof(uint64_t)) ||
	       LIMIT(domain_attr, cq_data_size, sizeof(uint64_t)) ||
	       LIMIT(domain_attr, cq_cnt, OL_OBJECTS_MAX) ||
	       LIMIT(domain_attr, ep_cnt, OL_OBJECTS_MAX) ||
	       LIMIT(domain_attr, cntr_cnt, OL_OBJECTS_MAX) ||
	       LIMIT(domain_attr, tx_ctx_cnt, OL_OBJECTS_MAX) ||
	       LIMIT(domain_attr, rx_ctx_cnt, OL_OBJECTS_MAX) ||
	       LIMIT(domain_attr, mr_cnt, OL_REGIONS_MAX) ||
	       LIMIT(domain_attr, max_ep_tx_ctx, OL_CONTEXTS_MAX) ||
	       LIMIT(domain_attr, max_ep_rx_ctx, OL_CONTEXTS_MAX) ||
	       LIMIT(domain_attr, max_ep_stx_ctx, OL_OBJECTS_MAX) ||
	       LIMIT(domain_attr, max_ep_srx_ctx, OL_OBJECTS_MAX) ||
	       LIMIT(domain_attr, mr_iov_limit, 1) || LIMIT(domain_attr, auth_key_size, 0) ||
	       LIMIT(domain_attr, max_err_data, OL_ERR_DATA_MAX);
}

int ol_info_check_hints(const struct fi_info *hints, struct ol_reason *reason)
{
	if (!hints)
		return 0;
	const enum fi_ep_type type = hints->ep_attr ? hints->ep_attr->type : FI_EP_UNSPEC;
	const bool datagram = type == FI_EP_DGRAM;
	const uint64_t caps = ol_caps_of(type);

	if (hints->addr_format != FI_FORMAT_UNSPEC && !ol_format_is_socket(hints->addr_format))
		return ol_explain(reason, FI_ENODATA,
				  "addr_format must be FI_FORMAT_UNSPEC or an IP socket address");
	if (check_bits("caps", hints->caps, caps, FI_TYPE_CAPS, reason) ||
	    (hints->ep_attr && refuses_endpoint(hints, datagram, reason)) ||
	    refuses_directions(hints, caps, datagram, reason) ||
	    (hints->domain_attr && refuses_domain(hints, caps, reason)) ||
	    (hints->fabric_attr &&
	     check_name("fabric_attr->name", hints->fabric_attr->name, reason)))
		return -FI_ENODATA;
	return 0;
}

int ol_info_check_newer_hints(uint32_t version, const struct fi_info *hints,
			      struct ol_reason *reason)
{
	if (!hints || !hints->domain_attr || version < FI_VERSION(1, 20))
		return 0;
	const struct ol_newer_domain_attr *newer =
		(const void *)((const char *)hints->domain_attr + OL_OLDEST_DOMAIN_ATTR_SIZE);
	const int error =
		check_limit("domain_attr->max_ep_auth_key", newer->max_ep_auth_key, 0, reason);

	if (error || version < FI_VERSION(2, 0))
		return error;
	return check_limit("domain_attr->max_group_id", newer->max_group_id, 0, reason);
}

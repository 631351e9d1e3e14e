/* What the provider offers, and fi_getinfo. */
#ifndef OL_API_INFO_H
#define OL_API_INFO_H

#include <dlfcn.h>
#include <rdma/fabric.h>

#include "base/log.h"

#define OL_NAME "onload" /* of the fabric, and of the domain that chooses its own rails */
#define OL_PROTOCOL (1U << 31 | 0x4f4c) /* the high bit marks a provider's own */

#define OL_CLASS_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define OL_ACCESS_CAPS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define OL_COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
/* MPICH asks back for all that it is shown and changes its paths, so these need a hint. */
#define OL_HINTED_CAPS (FI_RMA_EVENT | FI_SOURCE | FI_SOURCE_ERR | FI_TRIGGER | FI_COLLECTIVE)
#define OL_HINTED_ADDRESS_CAPS (FI_NAMED_RX_CTX | FI_SHARED_AV | FI_AV_USER_ID)
#define OL_USUAL_CAPS                                                                              \
	(OL_CLASS_CAPS | OL_ACCESS_CAPS | OL_COMM_CAPS | FI_SEND | FI_RECV | FI_MULTI_RECV |       \
	 FI_DIRECTED_RECV | FI_FENCE)
/* A write may be lost like a message, but a read would then never complete. */
#define OL_DATAGRAM_RMA_CAPS (FI_RMA | FI_WRITE | FI_REMOTE_WRITE)
#define OL_DATAGRAM_CAPS                                                                           \
	(FI_MSG | FI_TAGGED | OL_COMM_CAPS | FI_SEND | FI_RECV | FI_MULTI_RECV |                   \
	 FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | OL_HINTED_ADDRESS_CAPS |                   \
	 OL_DATAGRAM_RMA_CAPS)
#define OL_CONNECTED_CAPS ((OL_USUAL_CAPS & ~FI_DIRECTED_RECV) | FI_RMA_EVENT | FI_TRIGGER)
#define OL_DOMAIN_CAPS (OL_COMM_CAPS | FI_SHARED_AV | FI_AV_USER_ID)
#define OL_TX_CAPS                                                                                 \
	(OL_CLASS_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_TRIGGER | FI_NAMED_RX_CTX |  \
	 FI_COLLECTIVE)
#define OL_RX_CAPS                                                                                 \
	(OL_CLASS_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_MULTI_RECV |              \
	 FI_DIRECTED_RECV | OL_HINTED_CAPS)

#define OL_USUAL_ORDER                                                                             \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |          \
	 FI_ORDER_ATOMIC_WAW)
/* These keep reads and writes off the adapter's own path. FI_ORDER_RMA_WAW alone does not. */
#define OL_STRICT_ORDER                                                                            \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_WAS | \
	 FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR)

#define OL_LEVEL_FLAGS                                                                             \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define OL_TX_OP_FLAGS (OL_LEVEL_FLAGS | FI_COMPLETION | FI_INJECT | FI_TRIGGER | FI_FENCE)
#define OL_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER)

/* The values of FI_MR_BASIC and FI_MR_SCALABLE, which newer headers deprecate. */
#define OL_MR_BASIC 1
#define OL_MR_SCALABLE 2
#define OL_MR_NATIVE (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED)

#define OL_PROGRESS_CONTROL_UNIFIED ((enum fi_progress)3) /* from libfabric 1.21 */

#define OL_OLDEST_DOMAIN_ATTR_SIZE 192 /* in libfabric 1.17 */

/* What follows that. */
struct ol_newer_domain_attr {
	size_t max_ep_auth_key;	 /* from 1.20 */
	uint32_t max_group_id;	 /* from 2.0 */
	uint64_t max_cntr_value; /* from 2.5, as is the next */
	uint64_t max_err_cntr_value;
};

/*
 * fi_dupinfo and fi_freeinfo get a new symbol version whenever struct fi_info grows. Linked to
 * that, the plugin would not load under an older libfabric, so they are looked up in the running
 * one.
 */
#define OL_RUNNING(function) ((__typeof__(function) *)dlsym(RTLD_DEFAULT, #function))

#define OL_DATAGRAM_MAX 1024 /* with its headers, fits the smallest UDP frame */
#define OL_QUEUE_SIZE 65536  /* as advertised; queues grow as needed */
#define OL_OBJECTS_MAX 65536
#define OL_REGIONS_MAX UINT32_MAX
#define OL_ERR_DATA_MAX 512

int ol_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
	       const struct fi_info *hints, struct fi_info **info);

/* Says why the provider never started, if that has not been said yet. */
void ol_getinfo_cleanup(void);

/* All that an endpoint of this type can have. */
uint64_t ol_caps_of(enum fi_ep_type type);

/* Turn what was asked of a context into what it gets on such an endpoint. */
void ol_info_fill_tx(struct fi_tx_attr *tx, uint64_t caps, uint64_t order, size_t length_max);
void ol_info_fill_rx(struct fi_rx_attr *rx, uint64_t caps, uint64_t order);

/* -FI_ENODATA, with the reason, if no endpoint can meet them. Any part may be NULL. */
int ol_info_check_hints(const struct fi_info *hints, struct ol_reason *reason);

/*
 * Likewise for fields that libfabric 1.17 lacks. Only the hints of fi_getinfo are sure to have
 * them.
 */
int ol_info_check_newer_hints(uint32_t version, const struct fi_info *hints,
			      struct ol_reason *reason);

#endif

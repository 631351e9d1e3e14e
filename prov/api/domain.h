/* A domain, and the calls that open its objects. */
#ifndef OL_API_DOMAIN_H
#define OL_API_DOMAIN_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_domain.h>

#include "api/eq.h"
#include "api/fabric.h"
#include "proto/core/domain.h"

struct ol_domain {
	struct fid_domain fid;
	struct ol_fabric *fabric;
	atomic_uint users;
	struct ol_eq *eq;
	uint32_t address_format;
	uint64_t caps;
	int mr_mode;
	enum fi_threading threading;
	bool connected;		  /* it was opened for FI_EP_MSG */
	bool unified_control;	  /* the application serializes control calls with all others */
	bool shared_queues;	  /* several threads may read one completion queue */
	struct ol_list triggered; /* work that waits for a counter; under the baton */
	struct ol_proto_domain proto;
};

int ol_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
		   void *context);
/* False for NULL, and for another provider's. */
bool ol_domain_is_ours(const struct fid_domain *fid);
/* Fails with this code, for a name that is no domain's. */
int ol_domain_refuse_name(int error, const char *name);
/* Whether it works as a domain opened with `info` would. */
bool ol_domain_fits(const struct ol_domain *domain, const struct fi_info *info);

int ol_av_open(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **opened,
	       void *context);
int ol_cq_open(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **opened,
	       void *context);
int ol_cntr_open(struct fid_domain *fid, struct fi_cntr_attr *attr, struct fid_cntr **opened,
		 void *context);
int ol_endpoint_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
		     void *context);
int ol_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
		     void *context);
int ol_shared_tx_open(struct fid_domain *fid, struct fi_tx_attr *attr, struct fid_stx **opened,
		      void *context);
int ol_shared_rx_open(struct fid_domain *fid, struct fi_rx_attr *attr, struct fid_ep **opened,
		      void *context);
int ol_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		     struct fid_poll **opened);
int ol_mr_map_raw(const struct fi_mr_map_raw *request);
int ol_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op operation,
		    struct fi_atomic_attr *attr, uint64_t flags);

extern struct fi_ops_mr ol_mr_ops;

static inline struct ol_domain *ol_domain(struct fid_domain *fid)
{
	return ol_container_of(fid, struct ol_domain, fid);
}

/* Around a control call, which may come from any thread. It may then enter and leave at will. */
static inline void ol_control_begin(struct ol_domain *domain)
{
	if (!domain->unified_control)
		ol_baton_begin_visit(&domain->proto.progress.baton);
}

static inline void ol_control_end(struct ol_domain *domain)
{
	if (!domain->unified_control)
		ol_baton_end_visit(&domain->proto.progress.baton);
}

/* For transfers and completions, and between ol_control_begin and ol_control_end. */
static inline void ol_domain_enter(struct ol_domain *domain)
{
	ol_baton_take(&domain->proto.progress.baton);
}

static inline void ol_domain_leave(struct ol_domain *domain)
{
	ol_baton_give(&domain->proto.progress.baton);
}

/* For a control call that needs the baton once. */
static inline void ol_control_enter(struct ol_domain *domain)
{
	ol_control_begin(domain);
	ol_domain_enter(domain);
}

static inline void ol_control_leave(struct ol_domain *domain)
{
	ol_domain_leave(domain);
	ol_control_end(domain);
}

static inline uint32_t ol_api_version(const struct ol_domain *domain)
{
	return domain->fabric->fid.api_version;
}

#endif

#include "api/domain.h"

#include <stdio.h>
#include <stdlib.h>

#include "api/collective.h"
#include "api/info.h"
#include "api/trigger.h"
#include "api/unsupported.h"
#include "proto/open.h"

static struct ol_domain *domain_of(struct fid *fid)
{
	return ol_container_of(fid, struct ol_domain, fid.fid);
}

static int close_domain(struct fid *fid)
{
	struct ol_domain *domain = domain_of(fid);
	const int error = ol_check_unused(&domain->users, "a domain");

	if (error)
		return error;
	ol_proto_domain_close(&domain->proto);
	if (domain->eq)
		ol_eq_unbind(domain->eq, NULL);
	atomic_fetch_sub(&domain->fabric->users, 1);
	free(domain);
	return 0;
}

static int bind_domain(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ol_domain *domain = domain_of(fid);

	if (!other || other->fclass != FI_CLASS_EQ || domain->eq)
		return ol_fail(FI_EINVAL, "a domain binds one event queue and nothing else");
	if (flags)
		return ol_fail(FI_EBADFLAGS, "registration is synchronous, so fi_domain_bind takes "
					     "no flags");
	domain->eq = ol_eq(other);
	return ol_eq_bind(domain->eq, NULL);
}

static int control_domain(struct fid *fid, int command, void *argument)
{
	switch (command) {
	case FI_QUEUE_WORK:
		return ol_work_queue(domain_of(fid), argument);
	case FI_CANCEL_WORK:
		return ol_work_cancel(domain_of(fid), argument);
	case FI_FLUSH_WORK:
		return ol_work_flush(domain_of(fid), argument);
	case FI_MAP_RAW_MR:
		return ol_mr_map_raw(argument);
	case FI_UNMAP_KEY:
		return 0;
	default:
		return -FI_ENOSYS;
	}
}

static struct fi_ops fid_ops = OL_FID_OPS(close_domain, bind_domain, control_domain);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = ol_av_open,
	.cq_open = ol_cq_open,
	.endpoint = ol_endpoint_open,
	.scalable_ep = ol_scalable_open,
	.cntr_open = ol_cntr_open,
	.poll_open = ol_poll_set_open,
	.stx_ctx = ol_shared_tx_open,
	.srx_ctx = ol_shared_rx_open,
	.query_atomic = ol_query_atomic,
	.query_collective = ol_query_collective,
};

bool ol_domain_is_ours(const struct fid_domain *fid)
{
	return fid && fid->fid.ops == &fid_ops;
}

static bool unifies_control(const struct fi_domain_attr *attr)
{
	return attr->control_progress == OL_PROGRESS_CONTROL_UNIFIED ||
	       attr->data_progress == OL_PROGRESS_CONTROL_UNIFIED;
}

int ol_domain_refuse_name(int error, const char *name)
{
	return ol_fail(error,
		       "domain_attr->name is \"%.64s\", which is neither " OL_NAME
		       " nor an adapter that can be used; onload-info lists them",
		       name);
}

/* Empty for the domain that chooses its own rails. */
static const char *adapter_of(const struct fi_domain_attr *attr)
{
	return attr->name && strcmp(attr->name, OL_NAME) != 0 ? attr->name : "";
}

static int prefer_adapter(struct ol_settings *settings, const char *name)
{
	struct ol_adapters adapters;
	struct ol_reason reason;

	snprintf(settings->preferred_device, sizeof(settings->preferred_device), "%s", name);
	if (*name && (ol_links_probe_device(settings, &adapters, &reason) ||
		      strcmp(adapters.ports->device, name) != 0))
		return ol_domain_refuse_name(FI_EINVAL, name);
	return 0;
}

bool ol_domain_fits(const struct ol_domain *domain, const struct fi_info *info)
{
	const struct fi_domain_attr *attr = info->domain_attr;

	return domain->mr_mode == attr->mr_mode && domain->threading == attr->threading &&
	       !strcmp(domain->proto.settings.preferred_device, adapter_of(attr)) &&
	       domain->address_format == info->addr_format &&
	       domain->unified_control == unifies_control(attr) &&
	       !(info->caps & (OL_HINTED_CAPS | OL_HINTED_ADDRESS_CAPS) & ~domain->caps);
}

static int open_domain(struct fid_fabric *fabric, const struct fi_info *info,
		       struct fid_domain **opened, void *context)
{
	struct ol_settings settings;
	struct ol_reason reason;

	if (!info || !info->domain_attr || !opened)
		return ol_fail(FI_EINVAL, "fi_domain needs an fi_info and a place for its result");
	if (ol_info_check_hints(info, &reason))
		return ol_fail(FI_EINVAL, "%s", reason.text);
	int error = ol_settings_read(&settings, &reason);
	if (error) {
		ol_alert("%s", reason.text);
		return error;
	}
	error = prefer_adapter(&settings, adapter_of(info->domain_attr));
	if (error)
		return error;
	/* Domains that different threads use must not share a cache line. */
	const size_t size = ol_round_up(sizeof(struct ol_domain), 2 * OL_CACHE_LINE);
	struct ol_domain *domain = aligned_alloc(2 * OL_CACHE_LINE, size);
	if (!domain)
		return ol_fail_system(ENOMEM, "open a domain");

	const enum fi_threading threading = info->domain_attr->threading;
	const int mr_mode = info->domain_attr->mr_mode;

	*domain = (struct ol_domain){
		.fid = {{FI_CLASS_DOMAIN, context, &fid_ops}, &domain_ops, &ol_mr_ops},
		.fabric = ol_fabric(fabric),
		.address_format = info->addr_format,
		.caps = info->caps | info->domain_attr->caps,
		.mr_mode = mr_mode,
		.threading = threading,
		.connected = info->ep_attr && info->ep_attr->type == FI_EP_MSG,
		.unified_control = unifies_control(info->domain_attr),
		.shared_queues = threading != FI_THREAD_DOMAIN && threading != FI_THREAD_COMPLETION,
		.proto = {.provider_keys = mr_mode & (FI_MR_PROV_KEY | OL_MR_BASIC),
			  .virtual_addresses = mr_mode & (FI_MR_VIRT_ADDR | OL_MR_BASIC)},
	};
	ol_list_init(&domain->triggered);
	error = ol_proto_domain_open(&domain->proto, &settings, threading == FI_THREAD_DOMAIN);
	if (error) {
		free(domain);
		return error;
	}
	atomic_fetch_add(&domain->fabric->users, 1);
	*opened = &domain->fid;
	return 0;
}

int ol_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
		   void *context)
{
	struct ol_startup startup;

	ol_startup_begin(&startup);
	return ol_startup_end(&startup, "fi_domain", open_domain(fabric, info, opened, context));
}

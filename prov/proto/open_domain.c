#include "proto/open.h"
#include "proto/rma/closed.h"

#include <sodium.h>

#include "link/links.h"
#include "proto/cm/cm_msg.h"
#include "proto/msg/recv_watch.h"
#include "proto/msg/unexpected.h"
#include "proto/reopen.h"
#include "proto/snapshot.h"
#include "stats/stats.h"

static int open_device(struct ol_proto_domain *domain)
{
	struct ol_reason reason;

	if (!ol_links_want_device(&domain->settings))
		return 0;
	const int error =
		ol_devices_open(&domain->settings, domain->devices, OL_RAILS_MAX, &reason);

	domain->device = domain->devices[0];
	domain->has_adapter = error != -FI_ENODEV;
	if (!error)
		return 0;
	if (ol_links_need_device(&domain->settings)) {
		ol_alert("%s", reason.text);
		return error;
	}
	ol_info("without RDMA: %s", reason.text);
	return 0;
}

static void close_devices(struct ol_proto_domain *domain)
{
	if (domain->device != domain->devices[0])
		ol_device_close(domain->device);
	for (unsigned rail = 0; rail < OL_RAILS_MAX && domain->devices[rail]; rail++)
		ol_device_close(domain->devices[rail]);
}

static void waiting(struct ol_progress *progress)
{
	ol_list_for_each(node, &ol_container_of(progress, struct ol_proto_domain, progress)->eps) {
		struct ol_proto_ep *ep = ol_container_of(node, struct ol_proto_ep, node);

		ol_ep_snapshot(ep);
		ol_recv_watch_arm(ep);
	}
}

static void all_awake(struct ol_progress *progress)
{
	ol_domain_age_snapshots(ol_container_of(progress, struct ol_proto_domain, progress));
}

int ol_proto_domain_open(struct ol_proto_domain *domain, const struct ol_settings *settings,
			 bool one_caller)
{
	domain->settings = *settings;
	domain->one_caller = one_caller;
	ol_pool_init(&domain->receives, sizeof(struct ol_receive));
	ol_pool_init(&domain->inject_copies, OL_POOLED_COPY_MAX);
	ol_op_pool_init(&domain->ops);
	ol_unexpected_pool_init(&domain->arrivals);
	ol_list_init(&domain->eps);
	ol_list_init(&domain->region_users);
	ol_list_init(&domain->closed_regions);
	ol_table_init(&domain->descriptors);
	ol_reopen_init(domain);
	if (settings->report)
		ol_stats_request_report();

	domain->has_job_key = ol_job_key_read(domain->job_key);
	int error = open_device(domain);
	if (!error)
		error = ol_progress_open(&domain->progress, settings, one_caller, waiting);
	domain->progress.all_awake = all_awake;
	if (error)
		close_devices(domain);
	return error;
}

void ol_proto_domain_close(struct ol_proto_domain *domain)
{
	ol_progress_close(&domain->progress);
	close_devices(domain);
	ol_table_destroy(&domain->descriptors);
	ol_pool_destroy(&domain->receives);
	ol_pool_destroy(&domain->inject_copies);
	ol_pool_destroy(&domain->ops);
	ol_pool_destroy(&domain->arrivals);
	sodium_memzero(domain->job_key, sizeof(domain->job_key));
}

void ol_proto_domain_forget_counter(struct ol_proto_domain *domain,
				    const struct ol_counter *counter)
{
	struct ol_receive *receive;
	struct ol_op *op;

	/* Free objects are cleared too, which does no harm. */
	for (size_t i = 0; (op = ol_pool_at(&domain->ops, i)); i++)
		if (op->request.deferred_counter == counter)
			op->request.deferred_counter = NULL;
	for (size_t i = 0; (receive = ol_pool_at(&domain->receives, i)); i++)
		if (receive->deferred_counter == counter)
			receive->deferred_counter = NULL;
	ol_closed_regions_forget(domain, counter);
}

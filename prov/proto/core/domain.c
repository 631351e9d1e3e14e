#include "proto/core/domain.h"

#include <sodium.h>

#include "link/verbs/verbs.h"
#include "proto/cm/cm_msg.h"
#include "proto/msg/recv_watch.h"
#include "proto/msg/unexpected.h"
#include "stats/stats.h"

static bool wants_device(const struct ol_settings *settings)
{
	return ol_settings_allow(settings, OL_LINK_RC) || ol_settings_allow(settings, OL_LINK_UD);
}

int ol_core_probe_device(const struct ol_settings *settings, struct ol_reason *reason)
{
	return wants_device(settings)
		       ? ol_device_probe(settings, reason)
		       : ol_explain(reason, FI_ENODEV, "FI_ONLOAD_LINKS leaves out rc and ud");
}

bool ol_core_needs_device(const struct ol_settings *settings)
{
	return (settings->device[0] && wants_device(settings)) ||
	       !(ol_settings_allow(settings, OL_LINK_SHM) ||
		 ol_settings_allow(settings, OL_LINK_UDP));
}

static int open_device(struct ol_core *core)
{
	struct ol_reason reason;

	if (!wants_device(&core->settings))
		return 0;
	const int error = ol_device_open(&core->settings, &core->device, &reason);

	core->has_adapter = error != -FI_ENODEV;
	if (!error)
		return 0;
	core->device = NULL;
	if (ol_core_needs_device(&core->settings)) {
		ol_alert("%s", reason.text);
		return error;
	}
	ol_info("without RDMA: %s", reason.text);
	return 0;
}

static void waiting(struct ol_task *task)
{
	ol_list_for_each(node, &ol_container_of(task, struct ol_core, task)->ports) {
		struct ol_port *port = ol_container_of(node, struct ol_port, node);

		ol_port_publish(port);
		ol_vigil_keep(port);
	}
}

int ol_core_open(struct ol_core *core, const struct ol_settings *settings, bool one_caller)
{
	core->settings = *settings;
	core->one_caller = one_caller;
	ol_pool_init(&core->receives, sizeof(struct ol_receive));
	ol_pool_init(&core->inject_copies, 2 * OL_INJECT_MAX);
	ol_op_pool_init(&core->ops);
	ol_unexpected_pool_init(&core->arrivals);
	ol_list_init(&core->ports);
	ol_list_init(&core->region_users);
	if (settings->report)
		ol_stats_request_report();

	core->has_job_key = ol_job_key_read(core->job_key);
	int error = open_device(core);
	if (!error)
		error = ol_task_open(&core->task, settings, one_caller, waiting);
	if (error && core->device)
		ol_device_close(core->device);
	return error;
}

void ol_core_close(struct ol_core *core)
{
	ol_task_close(&core->task);
	if (core->device)
		ol_device_close(core->device);
	ol_pool_destroy(&core->receives);
	ol_pool_destroy(&core->inject_copies);
	ol_pool_destroy(&core->ops);
	ol_pool_destroy(&core->arrivals);
	sodium_memzero(core->job_key, sizeof(core->job_key));
}

void ol_core_forget_counter(struct ol_core *core, const struct ol_counter *counter)
{
	struct ol_receive *receive;
	struct ol_op *op;

	/* Free objects are cleared too, which does no harm. */
	for (size_t i = 0; (op = ol_pool_at(&core->ops, i)); i++)
		if (op->request.deferred_counter == counter)
			op->request.deferred_counter = NULL;
	for (size_t i = 0; (receive = ol_pool_at(&core->receives, i)); i++)
		if (receive->deferred_counter == counter)
			receive->deferred_counter = NULL;
}

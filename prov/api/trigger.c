#include "api/trigger.h"

#include <stdlib.h>

#include "api/cntr.h"
#include "api/transfer.h"
#include "proto/open.h"

struct triggered {
	struct ol_trigger trigger;
	struct ol_list node; /* in the domain's list */
	struct ol_counter *awaited;
	const struct fi_deferred_work *work; /* NULL for FI_TRIGGER */
	/* NULL for work on a counter: request.counter, with the value in request.data. */
	struct ol_endpoint *endpoint;
	bool adds;
	struct ol_request request;
};

static struct triggered *triggered_of(struct ol_list *node)
{
	return ol_container_of(node, struct triggered, node);
}

static void drop(struct triggered *triggered)
{
	ol_counter_withdraw(triggered->awaited, &triggered->trigger);
	ol_list_unlink(&triggered->node);
	free(triggered);
}

static void report_failure(struct triggered *triggered, int error)
{
	const struct ol_request *request = &triggered->request;
	const struct ol_rx *rx = &triggered->endpoint->rx;
	struct ol_cq *cq = request->kind & FI_RECV ? rx->cq : request->cq;

	if (cq)
		ol_cq_push(cq, (struct ol_cqe){.entry = {.op_context = request->context,
							 .flags = request->kind},
					       .error = error});
	ol_counter_count(
		request->kind & FI_RECV && !triggered->work ? rx->counter : request->counter, true);
	ol_counter_count(request->deferred_counter, true);
}

static void fire(struct ol_work_item *work_item)
{
	struct triggered *triggered =
		ol_container_of(work_item, struct triggered, trigger.work_item);
	const struct ol_request *request = &triggered->request;

	if (triggered->endpoint) {
		const int error = ol_request_start(triggered->endpoint, request);

		if (error)
			report_failure(triggered, -error);
	} else {
		struct ol_counter *counter = request->counter;

		atomic_store(&counter->value,
			     request->data + (triggered->adds ? atomic_load(&counter->value) : 0));
		ol_counter_changed(counter);
	}
	drop(triggered);
}

static int enlist(struct ol_domain *domain, const struct triggered *model, struct fid_cntr *awaited,
		  uint64_t threshold)
{
	struct ol_cntr *cntr = ol_cntr_check(domain, awaited ? &awaited->fid : NULL);

	if (!cntr)
		return -FI_EINVAL;
	if (model->endpoint && !(model->endpoint->caps & FI_TRIGGER))
		return ol_fail(FI_EBADFLAGS, "triggered work needs an endpoint with FI_TRIGGER");
	struct triggered *triggered =
		malloc(sizeof(*triggered) + ol_request_copy_length(&model->request));
	if (!triggered)
		return ol_fail_system(ENOMEM, "keep a triggered operation");
	*triggered = *model;
	triggered->awaited = &cntr->counter;
	triggered->trigger =
		(struct ol_trigger){.threshold = threshold, .counts_errors = model->work};
	triggered->request.flags = (model->request.flags & ~FI_TRIGGER) | OL_TRIGGERED;
	if (model->request.flags & FI_INJECT)
		ol_request_keep_buffers(&triggered->request, (char *)(triggered + 1));
	ol_work_item_init(&triggered->trigger.work_item, fire);
	ol_domain_enter(domain);
	ol_list_append(&domain->triggered, &triggered->node);
	ol_counter_await(triggered->awaited, &triggered->trigger);
	ol_domain_leave(domain);
	return 0;
}

int ol_trigger_submit(struct ol_endpoint *endpoint, const struct ol_request *request)
{
	const struct fi_triggered_context *context = request->context;

	if (!context || context->event_type != FI_TRIGGER_THRESHOLD)
		return ol_fail(FI_EINVAL, "FI_TRIGGER needs a context with FI_TRIGGER_THRESHOLD");
	return enlist(endpoint->domain,
		      &(struct triggered){.endpoint = endpoint, .request = *request},
		      context->trigger.threshold.cntr, context->trigger.threshold.threshold);
}

static int describe_transfer(const struct fi_deferred_work *work, struct ol_request *request,
			     struct fid_ep **ep)
{
	const enum fi_op_type type = work->op_type;
	const uint64_t direction = type == FI_OP_RECV || type == FI_OP_TRECV ? FI_RECV : FI_SEND;

	/* Each of these structures starts with its endpoint. */
	*ep = work->op.msg->ep;
	switch (type) {
	case FI_OP_RECV:
	case FI_OP_SEND: {
		const struct fi_msg_tagged message = ol_as_tagged(&work->op.msg->msg);

		return ol_describe_message(request, &message, FI_MSG | direction,
					   work->op.msg->flags);
	}
	case FI_OP_TRECV:
	case FI_OP_TSEND:
		return ol_describe_message(request, &work->op.tagged->msg, FI_TAGGED | direction,
					   work->op.tagged->flags);
	case FI_OP_READ:
	case FI_OP_WRITE:
		return ol_describe_rma(request, &work->op.rma->msg,
				       type == FI_OP_READ ? FI_READ : FI_WRITE,
				       work->op.rma->flags);
	case FI_OP_ATOMIC:
		return ol_describe_atomic(request, &work->op.atomic->msg, NULL, NULL,
					  work->op.atomic->flags);
	case FI_OP_FETCH_ATOMIC:
		return ol_describe_atomic(request, &work->op.fetch_atomic->msg,
					  &work->op.fetch_atomic->fetch, NULL,
					  work->op.fetch_atomic->flags);
	case FI_OP_COMPARE_ATOMIC:
		return ol_describe_atomic(
			request, &work->op.compare_atomic->msg, &work->op.compare_atomic->fetch,
			&work->op.compare_atomic->compare, work->op.compare_atomic->flags);
	default:
		return ol_fail(FI_ENOSYS, "deferred work of type %d is not supported", type);
	}
}

static int prepare_transfer(struct ol_domain *domain, const struct fi_deferred_work *work,
			    struct triggered *triggered)
{
	struct ol_request *request = &triggered->request;
	struct fid_ep *ep;
	int error = describe_transfer(work, request, &ep);

	if (!error)
		error = ol_check_call_flags(request->flags, request->kind);
	if (error)
		return error;
	if (!ep || ol_ep(ep)->endpoint->domain != domain)
		return ol_fail(FI_EINVAL, "deferred work needs an endpoint of the same domain");
	if (work->completion_cntr) {
		struct ol_cntr *cntr = ol_cntr_check(domain, &work->completion_cntr->fid);

		if (!cntr)
			return -FI_EINVAL;
		request->deferred_counter = &cntr->counter;
	}
	request->flags |= OL_DEFERRED;
	triggered->endpoint = ol_ep(ep)->endpoint;
	return ol_request_bind(triggered->endpoint, request);
}

static int prepare_count(struct ol_domain *domain, const struct fi_deferred_work *work,
			 struct triggered *triggered)
{
	const struct fi_op_cntr *change = work->op.cntr;

	if (work->completion_cntr)
		return ol_fail(FI_EINVAL, "work on a counter takes no completion counter");
	struct ol_cntr *cntr = ol_cntr_check(domain, change->cntr ? &change->cntr->fid : NULL);
	if (!cntr)
		return -FI_EINVAL;
	triggered->adds = work->op_type == FI_OP_CNTR_ADD;
	triggered->request.counter = &cntr->counter;
	triggered->request.data = change->value;
	return 0;
}

int ol_work_queue(struct ol_domain *domain, struct fi_deferred_work *work)
{
	struct triggered model = {.work = work};

	if (!work || !work->op.msg)
		return ol_fail(FI_EINVAL, "FI_QUEUE_WORK needs work with an operation");
	int error = work->op_type == FI_OP_CNTR_SET || work->op_type == FI_OP_CNTR_ADD
			    ? prepare_count(domain, work, &model)
			    : prepare_transfer(domain, work, &model);

	if (error)
		return error;
	ol_control_begin(domain);
	error = enlist(domain, &model, work->triggering_cntr, work->threshold);
	ol_control_end(domain);
	return error;
}

int ol_work_cancel(struct ol_domain *domain, const struct fi_deferred_work *work)
{
	int result = -FI_ENOENT;

	if (!work)
		return ol_fail(FI_EINVAL, "FI_CANCEL_WORK needs the work");
	ol_control_enter(domain);
	ol_list_for_each_safe(node, &domain->triggered) {
		if (triggered_of(node)->work == work) {
			drop(triggered_of(node));
			result = 0;
		}
	}
	ol_control_leave(domain);
	return result;
}

int ol_work_flush(struct ol_domain *domain, const struct fi_deferred_work *like)
{
	const struct fid_cntr *awaited = like ? like->triggering_cntr : NULL;

	ol_control_enter(domain);
	ol_list_for_each_safe(node, &domain->triggered) {
		struct triggered *triggered = triggered_of(node);

		if (triggered->work &&
		    (!awaited || awaited == &ol_cntr_of(triggered->awaited)->fid))
			drop(triggered);
	}
	ol_control_leave(domain);
	return 0;
}

bool ol_trigger_cancel(struct ol_endpoint *endpoint, const void *context)
{
	ol_list_for_each(node, &endpoint->domain->triggered) {
		struct triggered *triggered = triggered_of(node);

		if (triggered->endpoint == endpoint && triggered->request.context == context) {
			report_failure(triggered, FI_ECANCELED);
			drop(triggered);
			return true;
		}
	}
	return false;
}

void ol_triggers_forget_endpoint(struct ol_endpoint *endpoint)
{
	ol_list_for_each_safe(node, &endpoint->domain->triggered)
		if (triggered_of(node)->endpoint == endpoint)
			drop(triggered_of(node));
}

void ol_triggers_forget_counter(struct ol_domain *domain, const struct ol_counter *counter)
{
	ol_control_enter(domain);
	ol_list_for_each_safe(node, &domain->triggered) {
		struct triggered *triggered = triggered_of(node);

		if (triggered->awaited == counter || triggered->request.counter == counter ||
		    triggered->request.deferred_counter == counter)
			drop(triggered);
	}
	ol_proto_domain_forget_counter(&domain->proto, counter);
	ol_control_leave(domain);
}

/*
 * Runs schedules. A collective that has failed still takes all its steps, but sends only its error:
 * so the failure reaches every member that waits for this one, and no message is left over.
 */
#include <stdlib.h>

#include "proto/coll/coll.h"
#include "proto/msg/message.h"
#include "proto/msg/post_receive.h"
#include "proto/post.h"
#include "proto/rma/reduce.h"

#define SLICES_AT_ONCE 4
#define SPARE_SLICES_MAX 8
#define SPARE_BYTES_MAX (2 * OL_MIB) /* of one slice */
/* These two bound one turn of a slice, and so the time for which the baton is held. */
#define TURN_BYTES (256 * OL_KIB)
#define STEP_BYTES (4 * OL_KIB) /* what a message counts for */
/* A copy or reduction of this length takes so long that the engine must be told of it. */
#define BUSY_BYTES (32 * OL_KIB)
#define BYTES_PER_NS 4 /* at the least */
#define RETRY_DELAY (10 * OL_MS)

struct collective {
	struct ol_list node;
	struct ol_group *group;
	struct ol_coll_request request;
	uint64_t tag;
	uint32_t next_slice;
	struct ol_list slices;
	int error;
	struct ol_err_data *cause;
};

struct slice {
	struct ol_list node; /* in its collective, or among the spare ones */
	struct ol_list ready;
	struct collective *collective;
	struct ol_schedule schedule;
	uint32_t number;
	uint32_t transfers; /* in flight */
	size_t awaited;	    /* bytes that its receives are yet to bring */
	size_t step;
	size_t done; /* bytes of that step */
};

static struct ol_progress *progress_of(const struct ol_coll *coll)
{
	return &coll->ep->domain->progress;
}

/* The first failure stands. */
static OL_COLD void fail(struct collective *collective, int error, struct ol_err_data *cause)
{
	if (collective->error) {
		free(cause);
		return;
	}
	collective->error = collective->group->error = error;
	collective->cause = cause;
}

static OL_COLD void fail_with(struct collective *collective, int error, const char *text)
{
	if (!collective->error)
		fail(collective, error, ol_announce(text));
}

static void free_slice(struct slice *slice)
{
	ol_schedule_destroy(&slice->schedule);
	free(slice);
}

static void retire_slice(struct ol_coll *coll, struct slice *slice)
{
	const struct ol_schedule *schedule = &slice->schedule;

	ol_list_unlink(&slice->node);
	if (coll->spare_count == SPARE_SLICES_MAX ||
	    schedule->scratch_room + schedule->room * sizeof(*schedule->steps) > SPARE_BYTES_MAX) {
		free_slice(slice);
		return;
	}
	ol_list_prepend(&coll->spare, &slice->node);
	coll->spare_count++;
}

static void free_collective(struct ol_coll *coll, struct collective *collective)
{
	ol_list_for_each_safe(node, &collective->slices)
		retire_slice(coll, ol_container_of(node, struct slice, node));
	ol_list_unlink(&collective->node);
	ol_group_release(collective->group);
	ol_pool_put(&coll->collectives, collective);
	ol_progress_remove_listener(&coll->queue.domain->progress);
}

static void finish(struct ol_coll *coll, struct collective *collective)
{
	coll->ep->stats->collectives++;
	coll->ep->stats->collective_failures += collective->error != 0;
	if (collective->request.report)
		collective->request.report(&collective->request, collective->error,
					   collective->cause);
	else
		free(collective->cause);
	free_collective(coll, collective);
}

/* Gives a slice the collective's next schedule. Only a plan's first one can lack memory. */
static bool begin_slice(struct slice *slice)
{
	struct collective *collective = slice->collective;

	slice->number = collective->next_slice++;
	slice->step = slice->done = slice->awaited = 0;
	return ol_plan_build(&collective->request.plan, &collective->group->layout, slice->number,
			     &slice->schedule);
}

static void make_ready(struct ol_coll *coll, struct slice *slice)
{
	if (ol_list_empty(&slice->ready))
		ol_list_append(&coll->ready, &slice->ready);
}

static void end_slice(struct ol_coll *coll, struct slice *slice)
{
	struct collective *collective = slice->collective;
	const uint32_t count = collective->request.plan.slice_count;
	const bool is_last = collective->slices.next == collective->slices.prev;

	if (collective->next_slice < count + (is_last && collective->request.confirms)) {
		begin_slice(slice);
		make_ready(coll, slice);
	} else if (is_last) {
		finish(coll, collective);
	} else {
		retire_slice(coll, slice);
	}
}

static void describe(struct ol_request *request, struct slice *slice, uint64_t direction,
		     ol_place place, size_t length)
{
	memset(request, 0, offsetof(struct ol_request, local.part));
	request->kind = FI_TAGGED | direction;
	request->context = slice;
	request->tag = slice->collective->tag + slice->number;
	ol_vector_set(&request->local, (void *)place, length);
}

static bool is_beside_a_receive(const struct slice *slice, const struct ol_step *step)
{
	return (slice->step && step[-1].kind == OL_STEP_RECEIVE) ||
	       (slice->step + 1 < slice->schedule.count && step[1].kind == OL_STEP_RECEIVE);
}

static int start_send(struct ol_coll *coll, struct slice *slice, struct ol_peer *peer,
		      const struct ol_step *step)
{
	const struct collective *collective = slice->collective;
	const size_t length = collective->error ? 0 : step->length;
	struct ol_request request;

	if (ol_message_send_short(peer, OL_COLLECTIVE_CONTEXT, OL_WIRE_TAGGED | OL_WIRE_DATA,
				  collective->tag + slice->number, (uint64_t)collective->error,
				  (void *)step->from, length, 0))
		return 0;
	describe(&request, slice, FI_SEND, step->from, length);
	request.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA | OL_TRIGGERED |
			(is_beside_a_receive(slice, step) ? OL_EXCHANGE : 0);
	request.data = (uint64_t)collective->error;
	request.address = peer->address;
	request.receive_context = OL_COLLECTIVE_CONTEXT;
	request.sender = &coll->tx;
	request.cq = &coll->cq;
	const int error = ol_ep_post(coll->ep, &request);

	slice->transfers += !error;
	return error;
}

static int start_receive(struct ol_coll *coll, struct slice *slice, const struct ol_peer *peer,
			 const struct ol_step *step)
{
	const struct ol_pattern pattern = {slice->collective->tag + slice->number, 0,
					   peer->entry.key};

	if (!ol_receive_post_short(&coll->queue, (void *)step->to, step->length, NULL, pattern,
				   FI_TAGGED, slice)) {
		struct ol_request request;

		describe(&request, slice, FI_RECV, step->to, step->length);
		const int error = ol_receive_post(&coll->rx, &request, pattern.source);

		if (error)
			return error;
	}
	slice->transfers++;
	slice->awaited += step->length;
	if (ol_unlikely(peer->gone && peer->conn.state == OL_CONN_IDLE && peer->conn.error))
		ol_receive_fail_from(&coll->rx, peer);
	return 0;
}

/* False if memory is short: the other members would wait for ever, so the step is tried again. */
static bool start_transfer(struct ol_coll *coll, struct slice *slice, const struct ol_step *step)
{
	const fi_addr_t address = slice->collective->group->addresses[step->member];
	struct ol_peer *peer = ol_peer_cached(coll->ep, address);
	int error = peer ? 0 : ol_peer_resolve(coll->ep, address, &peer);

	if (!error)
		error = step->kind == OL_STEP_SEND ? start_send(coll, slice, peer, step)
						   : start_receive(coll, slice, peer, step);
	if (error && error != -FI_ENOMEM)
		fail_with(slice->collective, -error,
			  "a collective's member is no longer in the address vector; close groups "
			  "before removing their members");
	return error != -FI_ENOMEM;
}

/* Takes a copy or a reduction one turn further. Returns the bytes that it did. */
static size_t compute(const struct slice *slice, const struct ol_step *step)
{
	const struct ol_coll_request *request = &slice->collective->request;
	const size_t length = ol_min(step->length - slice->done, TURN_BYTES);
	char *to = (char *)step->to + slice->done;
	const char *from = (const char *)step->from + slice->done;

	if (length >= BUSY_BYTES)
		ol_progress_will_be_busy(progress_of(slice->collective->group->coll),
					 length / BYTES_PER_NS);
	if (step->kind == OL_STEP_COPY)
		memcpy(to, from, length);
	else
		ol_datatypes[request->datatype].apply(request->operation, to, from, from,
						      length >>
							      __builtin_ctzll(request->plan.unit));
	return length;
}

static bool transfers_have_ended(struct slice *slice)
{
	if (slice->transfers)
		return false;
	if (ol_unlikely(slice->awaited))
		fail_with(slice->collective, FI_EMSGSIZE,
			  "a collective's members gave different lengths; give all the same count "
			  "and datatype");
	return true;
}

/* One turn. False if it could do nothing for lack of memory. */
static bool advance(struct ol_coll *coll, struct slice *slice)
{
	for (size_t spent = 0; slice->step < slice->schedule.count;) {
		const struct ol_step *step = &slice->schedule.steps[slice->step];

		if (step->kind == OL_STEP_WAIT) {
			if (!transfers_have_ended(slice))
				return true;
		} else if (spent >= TURN_BYTES) {
			make_ready(coll, slice);
			return true;
		} else if (step->kind == OL_STEP_SEND || step->kind == OL_STEP_RECEIVE) {
			if (!start_transfer(coll, slice, step)) {
				make_ready(coll, slice);
				ol_timer_arm(&progress_of(coll)->timers, &coll->retry,
					     ol_now() + RETRY_DELAY);
				return false;
			}
			spent += STEP_BYTES;
		} else if (!slice->collective->error) {
			const size_t length = compute(slice, step);

			spent += length;
			if ((slice->done += length) < step->length)
				continue;
		}
		slice->done = 0;
		slice->step++;
	}
	if (transfers_have_ended(slice))
		end_slice(coll, slice);
	return true;
}

static void take_completion(struct ol_coll *coll, const struct ol_cqe *cqe)
{
	struct slice *slice = cqe->entry.op_context;
	const uint64_t told = cqe->entry.data;

	if (ol_unlikely(cqe->error) && cqe->error != FI_ETRUNC)
		fail(slice->collective, cqe->error, cqe->err_data);
	else if (ol_unlikely(told))
		fail_with(slice->collective, told < FI_ERRNO_MAX ? (int)told : FI_EOTHER,
			  "a collective has failed at another member; look at the other processes' "
			  "output");
	else if (!cqe->error)
		slice->awaited -= cqe->entry.len;
	if (!--slice->transfers)
		make_ready(coll, slice);
}

/* Gives a few ready slices one turn each. */
static int poll_collectives(struct ol_poller *poller)
{
	struct ol_coll *coll = ol_container_of(poller, struct ol_coll, poller);
	int work = 0;

	for (const struct ol_cqe *cqe; (cqe = ol_cq_first_with_baton(&coll->cq));
	     ol_cq_pop(&coll->cq), work++)
		take_completion(coll, cqe);
	for (unsigned taken = 0; taken < 2 * SLICES_AT_ONCE && !ol_list_empty(&coll->ready);
	     taken++) {
		struct slice *slice = ol_list_first(&coll->ready, struct slice, ready);

		ol_list_remove(&slice->ready);
		work += advance(coll, slice);
	}
	if (ol_list_empty(&coll->running))
		ol_progress_remove_poller(poller);
	else if (work)
		ol_progress_request(progress_of(coll), OL_URGENCY_PROMPT);
	return work;
}

/* A slice with room for the plan's longest schedule; NULL without memory. */
static struct slice *add_slice(struct ol_coll *coll, struct collective *collective)
{
	struct slice *slice = coll->spare_count ? ol_list_first(&coll->spare, struct slice, node)
						: calloc(1, sizeof(*slice));

	if (!slice)
		return NULL;
	if (coll->spare_count) {
		ol_list_unlink(&slice->node);
		coll->spare_count--;
	}
	ol_list_init(&slice->ready);
	ol_list_append(&collective->slices, &slice->node);
	slice->collective = collective;
	return begin_slice(slice) ? slice : NULL;
}

int ol_coll_post(struct ol_group *group, const struct ol_coll_request *request)
{
	struct ol_coll *coll = group->coll;
	struct ol_progress *progress = progress_of(coll);
	struct collective *collective = ol_pool_get(&coll->collectives);

	if (!collective)
		return ol_fail_system(ENOMEM, "start a collective");
	*collective =
		(struct collective){.group = group, .request = *request, .tag = group->next_tag};
	ol_list_init(&collective->slices);
	ol_list_append(&coll->running, &collective->node);
	group->holds++;
	/* Its messages are not urgent, so while it runs every frame wakes the engine. */
	ol_progress_add_listener(progress);
	ol_plan_slice(&collective->request.plan, &group->layout);
	while (collective->next_slice <
	       ol_min(collective->request.plan.slice_count, SLICES_AT_ONCE)) {
		if (!add_slice(coll, collective)) {
			free_collective(coll, collective);
			return ol_fail_system(ENOMEM, "start a collective");
		}
	}
	group->next_tag += UINT64_C(1) << OL_SLICE_BITS;
	if (ol_unlikely(group->error))
		fail_with(collective, group->error,
			  "an earlier collective of this group has failed; join a new group of the "
			  "members that are left");
	/* A short one starts within the call. A long one is left to the next pass, which may be the
	 * engine's. */
	if (request->plan.length < OL_BULK_LENGTH)
		advance(coll, ol_list_first(&collective->slices, struct slice, node));
	else
		ol_list_for_each(node, &collective->slices)
			make_ready(coll, ol_container_of(node, struct slice, node));
	ol_progress_wake_poller(progress, &coll->poller);
	ol_progress_request(progress, request->plan.length < OL_BULK_LENGTH ? OL_URGENCY_PROMPT
									    : OL_URGENCY_BULK);
	return 0;
}

void ol_coll_silence(struct ol_coll *coll, const void *owner)
{
	ol_list_for_each(node, &coll->running) {
		struct ol_coll_request *request =
			&ol_container_of(node, struct collective, node)->request;

		if (request->owner == owner)
			request->report = NULL;
	}
}

/* The timer only has to cause a pass. */
static void retry(struct ol_timer *timer)
{
}

int ol_coll_open(struct ol_coll *coll, struct ol_proto_ep *ep)
{
	*coll = (struct ol_coll){.ep = ep,
				 .rx = {.queue = &coll->queue, .ep = ep, .cq = &coll->cq},
				 .tx.cq = &coll->cq};
	const int error = ol_cq_init(&coll->cq, progress_of(coll));

	if (error)
		return error;
	ol_receive_queue_init(&coll->queue, ep->domain);
	ol_poller_init(&coll->poller, poll_collectives, NULL);
	ol_timer_init(&coll->retry, retry);
	ol_list_init(&coll->running);
	ol_list_init(&coll->ready);
	ol_list_init(&coll->spare);
	ol_pool_init(&coll->collectives, sizeof(struct collective));
	ol_table_init(&coll->joins);
	ep->contexts[OL_COLLECTIVE_CONTEXT] = &coll->rx;
	return 0;
}

void ol_coll_stop(struct ol_coll *coll)
{
	ol_progress_remove_poller(&coll->poller);
	ol_timer_cancel(&coll->retry);
}

void ol_coll_close(struct ol_coll *coll)
{
	ol_list_for_each_safe(node, &coll->running) {
		struct collective *collective = ol_container_of(node, struct collective, node);

		free(collective->cause);
		free_collective(coll, collective);
	}
	ol_list_for_each_safe(node, &coll->spare)
		free_slice(ol_container_of(node, struct slice, node));
	ol_pool_destroy(&coll->collectives);
	ol_group_forget_joins(coll);
	ol_cq_destroy(&coll->cq);
	ol_receive_queue_destroy(&coll->queue);
}

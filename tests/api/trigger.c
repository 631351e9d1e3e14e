/* fi_trigger(3). */
#include "tests/api/support/support.h"

static struct fi_triggered_context *when(struct fid_cntr *counter, size_t threshold)
{
	struct fi_triggered_context *trigger = blank(sizeof(*trigger));

	*trigger = (struct fi_triggered_context){FI_TRIGGER_THRESHOLD, {{counter, threshold}}};
	return trigger;
}

TEST(fire_by_threshold_then_by_age, PLAIN)
{
	static const size_t thresholds[] = {5, 2, 9, 2, 0, 3};
	static const uint64_t order[] = {4, 1, 3, 5, 0};
	PAIR(a, b, .more_caps = FI_TRIGGER);
	struct fid_cntr *counter = open_counter(a, FI_WAIT_NONE);
	void *triggers[COUNT(thresholds)];

	for (size_t i = 0; i < COUNT(thresholds); i++)
		SEND(a, b, .tag = i, .flags = FI_TRIGGER,
		     .context = triggers[i] = when(counter, thresholds[i]));
	OK(fi_cntr_add(counter, 8));
	FOR_EACH(tag, order)
	{
		RECEIVE(b, .ignore = 7);
		assert_int_equal(DONE(b, RECEIVED).tag, *tag);
		DONE(a, triggers[*tag]);
	}
	ARRIVE(a, b);
	assert_no_completion(a);
	OK(fi_cntr_set(counter, 9));
	DONE(a, triggers[2]);
}

TEST(each_kind_waits_and_reads_its_buffer_late, KEYS)
{
	PAIR(a, b, .more_caps = FI_TRIGGER);
	struct fid_cntr *counter = open_counter(a, FI_WAIT_NONE);
	const struct region region = expose(b, LARGE + 8);
	void *out = blank(LARGE), *read = blank(LARGE), *at_a = blank(LARGE), *old = blank(8);
	void *steps[5];

	for (size_t i = 0; i < COUNT(steps); i++)
		steps[i] = when(counter, i + 1);
	WRITE(a, b, &region, 8, out, LARGE, .flags = FI_TRIGGER, .context = steps[0]);
	READ(a, b, &region, 8, read, LARGE, .flags = FI_TRIGGER, .context = steps[1]);
	ADD(a, b, NULL, &region, 0, out, 8, .flags = FI_TRIGGER, .context = steps[2]);
	ADD(a, b, old, &region, 0, out, 8, .flags = FI_TRIGGER, .context = steps[3]);
	RECEIVE(a, at_a, LARGE, .tag = UNTAGGED, .flags = FI_TRIGGER, .context = steps[4]);
	SEND(b, a, patterned(LARGE, 2), LARGE, .tag = UNTAGGED);
	ARRIVE(b, a);
	fill_pattern(out, LARGE, 1);
	FOR_EACH(step, steps)
	{
		ARRIVE(a, b);
		assert_no_completion(a);
		OK(fi_cntr_add(counter, 1));
		DONE(a, *step);
	}
	DONE(b, SENT);
	assert_pattern(read, LARGE, 1);
	assert_pattern(old, 8, 1);
	assert_pattern(at_a, LARGE, 2);
}

TEST(through_an_alias, PLAIN)
{
	PAIR(a, b, .more_caps = FI_TRIGGER);
	struct fid_cntr *counter = open_counter(a, FI_WAIT_NONE);
	const struct region region = expose(b, SMALL);
	void *trigger = when(counter, 1);
	struct fid_ep *alias = NULL;

	OK(fi_ep_alias(a->ep, &alias, FI_TRANSMIT | FI_TRIGGER));
	POST(fi_write(alias, patterned(SMALL, 1), SMALL, NULL, address_of(a, b), region.address,
		      region.key, trigger));
	ARRIVE(a, b);
	assert_blank(region.data, SMALL);
	OK(fi_cntr_add(counter, 1));
	DONE(a, trigger);
	assert_pattern(region.data, SMALL, 1);
	OK(fi_close(&alias->fid));
}

TEST(cancelled_or_left_at_close, PLAIN)
{
	PAIR(a, b, .more_caps = FI_TRIGGER);
	struct fid_cntr *counter = open_counter(a, FI_WAIT_NONE);
	void *trigger = when(counter, 1);

	SEND(a, b, .tag = 1, .flags = FI_TRIGGER, .context = trigger);
	SEND(a, b, .tag = 1, .flags = FI_TRIGGER, .context = when(counter, 2));
	OK(fi_cancel(&a->ep->fid, trigger));
	FAILED(a, trigger, FI_ECANCELED);
	OK(fi_cntr_add(counter, 1));
	ARRIVE(a, b);
	release(a, &a->ep->fid);
	OK(fi_cntr_add(counter, 1));
	RECEIVE(b, .tag = 1, .flags = FI_PEEK);
	FAILED(b, RECEIVED, FI_ENOMSG);
}

TEST(bad_conditions, SILENT)
{
	PAIR(a, b, .more_caps = FI_TRIGGER);
	struct fi_triggered_context *trigger = when(NULL, 1);
	const struct message *message = MESSAGE(.flags = FI_TRIGGER, .context = trigger);

	REFUSED(try_send(a->ep, address_of(a, b), message), -FI_EINVAL, "counter");
	trigger->trigger.threshold.cntr = open_counter(b, FI_WAIT_NONE);
	REFUSED(try_send(a->ep, address_of(a, b), message), -FI_EINVAL, "counter");
	trigger->event_type = FI_TRIGGER_XPU;
	REFUSED(try_send(a->ep, address_of(a, b), message), -FI_EINVAL, "trigger");
}

static struct fi_deferred_work *queue(struct peer *peer, struct fid_cntr *after, uint64_t threshold,
				      struct fid_cntr *done, enum fi_op_type type, void *operation)
{
	struct fi_deferred_work *work = blank(sizeof(*work));

	*work = (struct fi_deferred_work){.threshold = threshold, after, done, type, {operation}};
	assert_code(fi_control(&peer->domain->fid, FI_QUEUE_WORK, work), 0);
	return work;
}

/* Each step starts the next through one counter, and none is reported at the endpoint. */
TEST(deferred_chain_of_every_kind, KEYS)
{
	struct peer *a = PEER(.more_caps = FI_TRIGGER, .state = BOUND), *b = PEER();
	struct fid_cntr *bound = count_events(a, FI_SEND | FI_RECV | FI_READ | FI_WRITE);
	struct fid_cntr *steps = open_counter(a, FI_WAIT_NONE),
			*result = open_counter(a, FI_WAIT_NONE);

	OK(fi_enable(a->ep));
	const struct region region = expose(b, 8);
	const fi_addr_t to = address_of(a, b);
	uint64_t first = 0, second = 0, fetched = 0, swapped = 0, read = 0, sent[] = {3, 4}, got[2];
	const struct fi_rma_iov span = {region.address, 8, region.key};
	const struct fi_msg_atomic add = {&(struct fi_ioc){&second, 1},
					  NULL,
					  1,
					  to,
					  &(struct fi_rma_ioc){region.address, 1, region.key},
					  1,
					  FI_UINT64,
					  FI_SUM,
					  NULL,
					  0};
	struct fi_op_compare_atomic swap = {a->ep,
					    add,
					    {&(struct fi_ioc){&swapped, 1}, NULL, 1},
					    {&(struct fi_ioc){&first, 1}, NULL, 1},
					    0};
	const struct {
		enum fi_op_type type;
		void *operation;
	} chain[] = {
		{FI_OP_RECV,
		 &(struct fi_op_msg){a->ep, {&(struct iovec){&first, 8}, NULL, 1, to, NULL, 0}, 0}},
		{FI_OP_TRECV,
		 &(struct fi_op_tagged){
			 a->ep, {&(struct iovec){&second, 8}, NULL, 1, to, 1, 0, NULL, 0}, 0}},
		{FI_OP_WRITE,
		 &(struct fi_op_rma){
			 a->ep, {&(struct iovec){&first, 8}, NULL, 1, to, &span, 1, NULL, 0}, 0}},
		{FI_OP_ATOMIC, &(struct fi_op_atomic){a->ep, add, 0}},
		{FI_OP_FETCH_ATOMIC,
		 &(struct fi_op_fetch_atomic){
			 a->ep, add, {&(struct fi_ioc){&fetched, 1}, NULL, 1}, 0}},
		{FI_OP_COMPARE_ATOMIC, &swap},
		{FI_OP_READ,
		 &(struct fi_op_rma){
			 a->ep, {&(struct iovec){&read, 8}, NULL, 1, to, &span, 1, NULL, 0}, 0}},
		{FI_OP_SEND,
		 &(struct fi_op_msg){
			 a->ep, {&(struct iovec){&fetched, 8}, NULL, 1, to, NULL, 0}, 0}},
		{FI_OP_TSEND,
		 &(struct fi_op_tagged){
			 a->ep, {&(struct iovec){&swapped, 8}, NULL, 1, to, 1, 0, NULL, 0}, 0}},
	};

	swap.msg.op = FI_CSWAP_NE;
	for (size_t i = COUNT(chain); i--;)
		HERE(queue(a, steps, i, steps, chain[i].type, chain[i].operation));
	HERE(queue(a, steps, COUNT(chain), NULL, FI_OP_CNTR_SET, &(struct fi_op_cntr){result, 40}));
	HERE(queue(a, result, 40, NULL, FI_OP_CNTR_ADD, &(struct fi_op_cntr){result, 2}));
	for (int i = 0; i < 2; i++) {
		SEND(b, a, &sent[i], 8, .tag = i ? 1 : UNTAGGED);
		RECEIVE(b, &got[i], 8, .tag = i ? 1 : UNTAGGED);
	}
	for (int i = 0; i < 2; i++) {
		DONE(b, SENT);
		DONE(b, RECEIVED);
	}
	UNTIL(fi_cntr_read(result) == 42);
	assert_int_equal(got[0], 7);
	assert_int_equal(got[1], 11);
	assert_int_equal(read, 4);
	assert_int_equal(fi_cntr_read(bound), 0);
}

TEST(deferred_work_is_reported_on_request, PLAIN)
{
	struct peer *a = PEER(.more_caps = FI_TRIGGER, .state = BOUND), *b = PEER();
	struct fid_cntr *sends = count_events(a, FI_SEND), *start = open_counter(a, FI_WAIT_NONE);

	OK(fi_enable(a->ep));
	struct fi_op_msg send = {a->ep, {.addr = address_of(a, b), .context = SENT}, FI_COMPLETION};
	HERE(queue(a, start, 2, NULL, FI_OP_SEND, &send));
	/* Errors count towards the threshold too. */
	OK(fi_cntr_add(start, 1));
	OK(fi_cntr_adderr(start, 1));
	DONE(a, SENT);
	UNTIL(fi_cntr_read(sends));
	assert_int_equal(fi_cntr_read(sends), 1);
}

TEST(deferred_work_is_cancelled_and_flushed, SILENT)
{
	struct peer *a = PEER(.more_caps = FI_TRIGGER);
	struct fid *domain = &a->domain->fid;
	struct fid_cntr *one = open_counter(a, FI_WAIT_NONE), *two = open_counter(a, FI_WAIT_NONE);
	struct fid_cntr *sum = open_counter(a, FI_WAIT_NONE);
	struct fi_op_cntr adds[] = {{sum, 1}, {sum, 2}, {sum, 4}, {sum, 8}};
	struct fi_deferred_work *work = HERE(queue(a, one, 1, NULL, FI_OP_CNTR_ADD, &adds[0]));

	HERE(queue(a, one, 1, NULL, FI_OP_CNTR_ADD, &adds[1]));
	HERE(queue(a, one, 2, NULL, FI_OP_CNTR_ADD, &adds[2]));
	HERE(queue(a, two, 1, NULL, FI_OP_CNTR_ADD, &adds[3]));
	OK(fi_control(domain, FI_CANCEL_WORK, work));
	GIVES(fi_control(domain, FI_CANCEL_WORK, work), -FI_ENOENT);
	OK(fi_control(domain, FI_FLUSH_WORK, &(struct fi_deferred_work){.triggering_cntr = two}));
	OK(fi_cntr_add(one, 1));
	OK(fi_cntr_add(two, 1));
	UNTIL(fi_cntr_read(sum) >= 2);
	OK(fi_control(domain, FI_FLUSH_WORK, NULL));
	OK(fi_cntr_add(one, 1));
	settle();
	assert_int_equal(fi_cntr_read(sum), 2);
	work->completion_cntr = sum;
	REFUSED(fi_control(domain, FI_QUEUE_WORK, work), -FI_EINVAL, "counter");
	work->op_type = 99;
	REFUSED(fi_control(domain, FI_QUEUE_WORK, work), -FI_ENOSYS, "");
}

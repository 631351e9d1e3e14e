#include "tests/verbs/rig.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

static struct rig *rigs[8];

struct ol_settings rig_settings(void)
{
	struct ol_settings settings;
	struct ol_reason reason;

	assert_int_equal(ol_settings_read(&settings, &reason), 0);
	settings.engine = false;
	return settings;
}

static void cm_msg_arrived(struct ol_link_host *host, struct ol_link *link, const void *message,
			   size_t length, const struct ol_conn_fds *fds)
{
	struct rig *rig = ol_container_of(host, struct rig, host);

	rig->cm_msg_count++;
	rig->cm_msg_length = length;
	memcpy(rig->cm_msg, message, length);
}

static void replace_rig(const struct rig *old, struct rig *new)
{
	size_t slot = 0;

	while (rigs[slot] != old)
		assert_true(++slot < ol_count_of(rigs));
	rigs[slot] = new;
}

struct rig *rig_open(void)
{
	struct rig *rig = aligned_alloc(_Alignof(struct rig), sizeof(*rig));
	struct ol_reason reason;

	*rig = (struct rig){.settings = rig_settings()};
	rig->host = (struct ol_link_host){.progress = &rig->progress,
					  .settings = &rig->settings,
					  .stats = &rig->stats,
					  .cm_msg_arrived = cm_msg_arrived};
	assert_int_equal(ol_progress_open(&rig->progress, &rig->settings, true, NULL), 0);
	ol_baton_take(&rig->progress.baton);
	replace_rig(NULL, rig);
	if (ol_devices_open(&rig->settings, &rig->device, 1, &reason) ||
	    ol_verbs_open(&rig->host, rig->device, &rig->ud, &rig->rc, &reason))
		fail_msg("%s", reason.text);
	rig->iface = ol_container_of(rig->ud, struct ol_verbs_iface, ud.link);
	return rig;
}

void rig_close(struct rig *rig)
{
	replace_rig(rig, NULL);
	if (rig->rc)
		rig->rc->ops->close(rig->rc);
	rig->ud->ops->close(rig->ud);
	assert_int_equal(rig->stats.buffer_bytes, 0);
	ol_baton_give(&rig->progress.baton);
	ol_progress_close(&rig->progress);
	ol_device_close(rig->device);
	free(rig);
}

void rig_turn(uint64_t deadline)
{
	if (ol_now() > deadline)
		fail_msg("the watchdog expired");
	for (size_t i = 0; i < ol_count_of(rigs); i++)
		if (rigs[i] && ol_progress_turn(&rigs[i]->progress))
			sched_yield();
}

static void deliver(void *owner, const void *frame, size_t length)
{
	struct end *end = owner;
	const uint8_t *bytes = frame;
	uint32_t mark;

	assert_int_equal((uintptr_t)frame % 4, 0);
	memcpy(&mark, frame, sizeof(mark));
	assert_int_equal(mark, end->received << 16 | length);
	for (size_t i = sizeof(mark); i < length; i++)
		if (bytes[i] != (uint8_t)end->received)
			fail_msg("byte %zu of frame %u is wrong", i, end->received);
	end->received++;
}

static void note_failure(void *owner, int error, const char *cause)
{
	struct end *end = owner;

	end->failures++;
	end->error = error;
	snprintf(end->cause, sizeof(end->cause), "%s", cause);
}

void end_create(struct end *end, struct ol_link *link, const struct ol_name *peer)
{
	*end = (struct end){.link = link, .param.token = (uint32_t)ol_random() | 1U << 31};
	assert_int_equal(link->ops->create(link, peer, &end->param, NULL, &end->channel), 0);
	end->channel->owner = end;
	end->channel->deliver = deliver;
	end->channel->fail = note_failure;
}

void end_start(struct end *end, const struct ol_conn_param *theirs)
{
	assert_int_equal(end->link->ops->join(end->channel, theirs, NULL), 0);
	assert_int_equal(end->link->ops->start(end->channel), 0);
}

void end_close(struct end *end)
{
	if (!end->channel)
		return;
	end->link->ops->stop(end->channel);
	end->link->ops->destroy(end->channel);
	end->channel = NULL;
}

struct closing {
	struct ol_work_item work_item;
	struct end *end;
};

static void run_closing(struct ol_work_item *work_item)
{
	end_close(ol_container_of(work_item, struct closing, work_item)->end);
}

void end_close_in_work_item(struct end *end)
{
	struct closing closing = {.end = end};

	ol_work_item_init(&closing.work_item, run_closing);
	ol_progress_defer(end->link->host->progress, &closing.work_item);
	await(!end->channel);
}

void ends_connect(struct end *near, struct ol_link *from, struct end *far, struct ol_link *to)
{
	end_create(near, from, &to->host->name);
	end_create(far, to, &from->host->name);
	end_start(near, &far->param);
	end_start(far, &near->param);
}

struct ol_sq *end_sq(const struct end *end)
{
	return &ol_container_of(end->channel, struct ol_rc_channel, common.channel)->sq;
}

bool end_try_send(struct end *end, size_t length, unsigned flags)
{
	const uint32_t mark = end->sent << 16 | (uint32_t)length;
	void *frame = end->channel->reserve(end->channel, length);

	if (!frame)
		return false;
	memset(frame, (uint8_t)end->sent++, length);
	memcpy(frame, &mark, sizeof(mark));
	end->channel->commit(end->channel, length, flags);
	return true;
}

void end_send(struct end *end, size_t length, unsigned flags)
{
	await(end_try_send(end, length, flags));
}

static void note_completion(struct ol_rdma_req *rdma, int error)
{
	struct transfer *transfer = ol_container_of(rdma, struct transfer, rdma);

	transfer->completions++;
	transfer->error = error;
}

void transfer_init(struct transfer *transfer, unsigned flags, void *local, const struct ol_reg *reg,
		   size_t length, const void *remote, uint32_t key)
{
	*transfer = (struct transfer){.rdma = {.local = local,
					       .reg = reg,
					       .remote_address = (uintptr_t)remote,
					       .remote_key = key,
					       .flags = flags,
					       .length = length,
					       .done = note_completion}};
}

void transfer_start(struct transfer *transfer, struct end *end)
{
	await(!end->link->rdma->post(end->channel, &transfer->rdma));
	assert_int_equal(transfer->completions, 0);
}

/*
 * Fetches work requests when a doorbell rings, and executes them in order. A request is executed
 * once; it completes when its acknowledgement gets back, which may be never.
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tests/connectx/adapter.h"

#define BLOCK MLX5_SEND_WQE_BB
#define SEGMENT 16
#define BF_OFFSET 0x800
#define SLICE (256 * OL_KIB) /* of an RDMA transfer, after which its keys are checked again */
#define BATCH 32	     /* steps of one queue pair in a turn */
#define FULL_MEMBER 0x8000
#define RNR_FOR_EVER 7
#define LOST 0x200 /* beside a responder's answers: there is none */

static struct ol_list active = {&active, &active};

void requester_wake(struct qp *qp)
{
	if (ol_list_empty(&qp->active))
		ol_list_append(&active, &qp->active);
}

static bool is_atomic(const struct request *request)
{
	return request->opcode == MLX5_OPCODE_ATOMIC_CS || request->opcode == MLX5_OPCODE_ATOMIC_FA;
}

static bool is_send(const struct request *request)
{
	return request->opcode == MLX5_OPCODE_SEND || request->opcode == MLX5_OPCODE_SEND_IMM ||
	       request->opcode == MLX5_OPCODE_SEND_INVAL;
}

static bool is_write(const struct request *request)
{
	return request->opcode == MLX5_OPCODE_RDMA_WRITE ||
	       request->opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
}

static bool is_local(const struct request *request)
{
	return request->opcode == MLX5_OPCODE_UMR || request->opcode == MLX5_OPCODE_NOP;
}

/* False if the request is malformed. */
static bool parse(const struct qp *qp, struct request *request, size_t size)
{
	const struct mlx5_wqe_ctrl_seg *control = (const void *)request->bytes;
	const char *at = (const char *)(control + 1);
	const char *const end = request->bytes + size;

	request->opcode = be32toh(control->opmod_idx_opcode) & 0xff;
	request->flags = control->fm_ce_se;
	request->immediate = control->imm;
	request->operands = at;
	if ((uint16_t)(be32toh(control->opmod_idx_opcode) >> 8) != request->index ||
	    be32toh(control->qpn_ds) >> 8 != qp->object.handle || !size)
		return false;
	if (is_local(request))
		return request->opcode == MLX5_OPCODE_NOP ||
		       (qp->type == IBV_QPT_RC && size >= 2 * (size_t)BLOCK);
	if (qp->type == IBV_QPT_UD) {
		const struct mlx5_wqe_av *address = request->operands;

		if (!is_send(request) || request->opcode == MLX5_OPCODE_SEND_INVAL)
			return false;
		at += be32toh(address->dqp_dct) & MLX5_EXTENDED_UD_AV ? sizeof(*address) : SEGMENT;
	} else if (is_write(request) || is_atomic(request) ||
		   request->opcode == MLX5_OPCODE_RDMA_READ) {
		const struct mlx5_wqe_raddr_seg *remote = request->operands;

		request->remote_address = be64toh(remote->raddr);
		request->remote_key = be32toh(remote->rkey);
		request->operands = remote + 1;
		at += is_atomic(request) ? 2 * SEGMENT : SEGMENT;
	} else if (!is_send(request)) {
		return false;
	}
	const uint32_t first = at < end ? be32toh(*(const uint32_t *)(const void *)at) : 0;
	if (first & MLX5_INLINE_SEG) {
		request->inline_data = at + sizeof(first);
		request->length = request->inline_length = first & ~MLX5_INLINE_SEG;
		at += ol_round_up(sizeof(first) + request->length, SEGMENT);
		if (!is_send(request) && !is_write(request))
			return false;
	}
	if (at > end)
		return false;
	request->piece_count = pieces_parse((const void *)at, (size_t)(end - at) / SEGMENT,
					    request->pieces, &request->length);
	return true;
}

static void fetch(struct qp *qp)
{
	const struct context *context = qp->object.context;
	static char blocks[(32768 + 16) * BLOCK];
	uint32_t record;

	if (!dma_read(context, qp->rq.record + sizeof(record), &record, sizeof(record)))
		return;
	const size_t count = (uint16_t)(be32toh(record) - qp->fetched);
	const size_t first = qp->fetched % qp->sq_blocks;
	const size_t before_end = ol_min(count, qp->sq_blocks - first);

	if (count > qp->sq_blocks) {
		event_of_object(&qp->object, IBV_EVENT_QP_FATAL);
		qp->fetched = (uint16_t)be32toh(record);
		qp_fail(qp);
		return;
	}
	if (!count ||
	    !dma_read(context, qp->sq_buffer + first * BLOCK, blocks, before_end * BLOCK) ||
	    (count > before_end && !dma_read(context, qp->sq_buffer, blocks + before_end * BLOCK,
					     (count - before_end) * BLOCK)))
		return;
	for (size_t at = 0, taken; at < count; at += taken) {
		const struct mlx5_wqe_ctrl_seg *control = (const void *)(blocks + at * BLOCK);
		const size_t size = (be32toh(control->qpn_ds) & 0x3f) * SEGMENT;
		struct request *request = calloc(1, sizeof(*request) + size + BLOCK);

		taken = ol_min(ol_max(ol_round_up(size, BLOCK) / BLOCK, 1), count - at);
		memcpy(request->bytes, control, size);
		request->index = (uint16_t)(qp->fetched + at);
		if (size > taken * BLOCK || !parse(qp, request, size))
			request->syndrome = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
		ol_list_append(&qp->requests, &request->node);
		context->device->count.requests++;
		context->device->count.blocks += taken;
	}
	qp->fetched += count;
	requester_wake(qp);
}

static bool take_doorbell(char *place)
{
	_Atomic uint64_t *word = (void *)place;

	return atomic_load(word) && atomic_exchange(word, 0);
}

/* Queues share doorbell registers, so one ring may hide another: all the records are read. */
static bool answer_doorbells(struct context *context)
{
	bool sends = false;
	bool armings = false;

	for (char *page = context->uars; page < context->uars + context->uar_count * PAGE;
	     page += PAGE) {
		armings |= take_doorbell(page + MLX5_CQ_DOORBELL);
		for (size_t half = 0; half < 4; half++)
			sends |= take_doorbell(page + BF_OFFSET + half * BF_HALF);
	}
	if (armings)
		ol_list_for_each(node, &context->cqs)
			cq_read_arming(ol_container_of(node, struct cq, node));
	if (!sends)
		return armings;
	ol_list_for_each(node, &context->qps) {
		struct qp *qp = ol_container_of(node, struct qp, node);

		if (qp->sq_blocks && qp->attr.qp_state >= IBV_QPS_RTS)
			fetch(qp);
	}
	return true;
}

static bool gather(const struct qp *qp, const struct request *request, uint64_t offset, char *data,
		   size_t length)
{
	const size_t inlined = offset ? 0 : request->inline_length;

	if (inlined)
		memcpy(data, request->inline_data, inlined);
	return pieces_copy(qp, request->pieces, request->piece_count,
			   offset ? offset - request->inline_length : 0, data + inlined,
			   length - inlined, false);
}

static bool share_partition(const struct qp *one, const struct qp *other)
{
	const uint16_t first = one->object.context->device->pkeys[one->attr.pkey_index];
	const uint16_t second = other->object.context->device->pkeys[other->attr.pkey_index];

	return !((first ^ second) & ~FULL_MEMBER) && ((first | second) & FULL_MEMBER);
}

/* The queue pair that a packet reaches, or NULL. */
static struct qp *reach(const struct qp *from, const struct path *path, uint32_t qpn)
{
	struct device *device = from->object.context->device;
	struct qp *to = object_find(qpn, QP);

	if (to && to->object.context->device == fabric_route(device, path) &&
	    to->type == from->type && share_partition(from, to) &&
	    (to->attr.qp_state == IBV_QPS_RTR || to->attr.qp_state == IBV_QPS_RTS))
		return to;
	device->count.dropped++;
	return NULL;
}

static struct qp *reach_connected(const struct qp *from)
{
	const struct path path = path_of(&from->attr.dest);

	return reach(from, &path, from->attr.dest_qp_num);
}

static void occupy(struct device *device, uint64_t bytes)
{
	const uint64_t now = ol_now();

	device->count.bytes += bytes;
	/* A little credit makes up for the times when this process wakes late. */
	if (device->set.rate)
		device->busy_until =
			ol_max(device->busy_until, now - OL_MS) + bytes * 1000 / device->set.rate;
}

/* RoCE v2 over IPv4 puts the IP header in the second half of the route header's place. */
static struct ibv_grh route_header(const struct device *from, const struct path *path)
{
	struct ibv_grh header = {.version_tclass_flow = htobe32(6U << 28 | path->tclass << 20),
				 .next_hdr = 0x1b,
				 .sgid = from->gids[path->gid_index % GIDS_MAX],
				 .dgid = path->gid};

	if (from->set.roce && !header.sgid.global.subnet_prefix) {
		uint8_t ip[sizeof(header)] = {[20] = 0x45, [21] = path->tclass, [29] = 17};

		memcpy(ip + 32, header.sgid.raw + 12, 4);
		memcpy(ip + 36, header.dgid.raw + 12, 4);
		memcpy(&header, ip, sizeof(header));
	}
	return header;
}

static unsigned send_datagram(struct qp *qp, const struct request *request)
{
	struct device *device = qp->object.context->device;
	const struct mlx5_wqe_av *address = request->operands;
	const bool extended = be32toh(address->dqp_dct) & MLX5_EXTENDED_UD_AV;
	struct path path = {.lid = be16toh(address->rlid)};
	char data[4096];

	if (extended) {
		path.global = device->set.roce || (be32toh(address->grh_gid_fl) >> 30 & 1);
		path.gid_index = (uint8_t)(be32toh(address->grh_gid_fl) >> 20);
		path.tclass = address->tclass;
		memcpy(path.gid.raw, address->rgid, sizeof(path.gid.raw));
	}
	if (request->length > device->set.mtu)
		return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
	if (!gather(qp, request, 0, data, request->length))
		return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
	device->count.last_sl = (address->stat_rate_sl & 0xf) >> device->set.roce;
	device->count.last_tclass = path.tclass;
	occupy(device, request->length);

	const struct ibv_grh header = route_header(device, &path);
	struct qp *to = reach(qp, &path, be32toh(address->dqp_dct) & PSN_MASK);

	if (to && (to->attr.qkey != be32toh(address->key.qkey.qkey) ||
		   request->length > to->object.context->device->set.mtu ||
		   responder_receive(to, qp, request, data, path.global ? &header : NULL)))
		device->count.dropped++;
	return ACKNOWLEDGED;
}

static unsigned send_message(struct qp *qp, struct qp *to, struct request *request)
{
	char *data = malloc(request->length + 1);
	const unsigned answer = gather(qp, request, 0, data, request->length)
					? responder_receive(to, qp, request, data, NULL)
					: MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;

	free(data);
	if (answer == ACKNOWLEDGED) {
		request->moved = request->length;
		occupy(qp->object.context->device, request->length);
	}
	return answer;
}

static void apply_atomic(const struct request *request, uint64_t *word)
{
	const struct mlx5_wqe_atomic_seg *operands = request->operands;

	if (request->opcode == MLX5_OPCODE_ATOMIC_FA)
		*word += be64toh(operands->swap_add);
	else if (*word == be64toh(operands->compare))
		*word = be64toh(operands->swap_add);
}

/* Moves the next slice of a read, write or atomic. */
static unsigned access_memory(struct qp *qp, struct qp *to, struct request *request)
{
	static uint64_t words[SLICE / sizeof(uint64_t)];
	char *const data = (char *)words;
	const struct context *target = to->object.context;
	const size_t length = ol_min(request->length - request->moved, SLICE);
	const unsigned access = is_write(request)    ? IBV_ACCESS_REMOTE_WRITE
				: is_atomic(request) ? IBV_ACCESS_REMOTE_ATOMIC
						     : IBV_ACCESS_REMOTE_READ;

	if (!(to->attr.qp_access_flags & access))
		return responder_refuse(to, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
	if ((!is_write(request) && !to->attr.max_dest_rd_atomic) ||
	    (is_atomic(request) && (length != sizeof(*words) || request->remote_address % length)))
		return responder_refuse(to, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
	/* An empty access needs no key. */
	if (!length)
		return ACKNOWLEDGED;
	const uint64_t address =
		key_translate(to, request->remote_key, request->remote_address + request->moved,
			      request->length - request->moved, access);
	if (is_write(request) && !gather(qp, request, request->moved, data, length))
		return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
	if (!address || !(is_write(request) ? dma_write(target, address, data, length)
					    : dma_read(target, address, data, length)))
		return address && errno == ESRCH
			       ? LOST
			       : responder_refuse(to, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
	if (!is_write(request) && !pieces_copy(qp, request->pieces, request->piece_count,
					       request->moved, data, length, true))
		return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
	if (is_atomic(request)) {
		apply_atomic(request, words);
		dma_write(target, address, data, length);
	}
	request->moved += length;
	occupy(is_write(request) ? qp->object.context->device : target->device, length);
	return ACKNOWLEDGED;
}

/* One step of a request on a connected queue pair. */
static unsigned transmit(struct qp *qp, struct qp *to, struct request *request)
{
	struct device *device = qp->object.context->device;
	const uint64_t mtu = 128U << qp->attr.path_mtu;

	if (to->attr.rq_psn != qp->attr.sq_psn)
		return LOST;
	if (qp->attr.path_mtu != to->attr.path_mtu &&
	    request->length > 128U << ol_min(qp->attr.path_mtu, to->attr.path_mtu))
		return responder_refuse(to, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
	unsigned answer =
		is_send(request) ? send_message(qp, to, request) : access_memory(qp, to, request);
	if (answer || request->moved < request->length)
		return answer;
	if (request->opcode == MLX5_OPCODE_RDMA_WRITE_IMM &&
	    (answer = responder_receive(to, qp, request, NULL, NULL)))
		return answer;
	request->executed = true;
	device->count.writes += is_write(request);
	device->count.reads += request->opcode == MLX5_OPCODE_RDMA_READ;
	qp->attr.sq_psn =
		(qp->attr.sq_psn + ol_max((request->length + mtu - 1) / mtu, 1)) & PSN_MASK;
	to->attr.rq_psn = qp->attr.sq_psn;
	return ACKNOWLEDGED;
}

static void complete(struct qp *qp, struct request *request)
{
	const struct mlx5_cqe64 entry = {
		.byte_cnt = htobe32((uint32_t)request->length),
		.sop_drop_qpn = htobe32((uint32_t)request->opcode << 24),
		.wqe_counter = htobe16(request->index),
		.op_own = MLX5_CQE_REQ << 4,
	};

	if (request->syndrome)
		cq_push_error(qp->send_cq, qp, MLX5_CQE_REQ_ERR, request->index, request->syndrome);
	else if (request->flags & MLX5_WQE_CTRL_CQ_UPDATE)
		cq_push(qp->send_cq, qp, entry, NULL, false);
	if (request->syndrome)
		qp_fail(qp);
	ol_list_remove(&request->node);
	free(request);
}

/* Completes the requests at the queue's head that have been executed or have failed. */
static void acknowledge(struct qp *qp)
{
	ol_list_for_each_safe(node, &qp->requests) {
		struct request *request = ol_container_of(node, struct request, node);
		const bool failed = request->syndrome;

		if (!request->executed && !failed)
			return;
		complete(qp, request);
		if (failed)
			return;
	}
}

static void time_out(struct qp *qp)
{
	/* The timeout 0 means for ever. */
	qp->wait_until =
		ol_now() + (qp->attr.timeout ? UINT64_C(4096) << qp->attr.timeout : OL_SECOND);
	qp->tries += qp->attr.timeout != 0;
}

static void pause_for_receiver(struct qp *qp, const struct qp *to, struct request *request)
{
	/* The codes from 2 on stand for 0.02, 0.03, 0.04, 0.06 ms and so on; 0 comes last. */
	const unsigned code = to->attr.min_rnr_timer ?: 32;

	to->object.context->device->count.rnr++;
	qp->wait_until = ol_now() + ((code % 2 ? 15 : 10) * OL_US << code / 2);
	if (qp->attr.rnr_retry != RNR_FOR_EVER && qp->rnr_tries++ == qp->attr.rnr_retry)
		request->syndrome = MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
}

static struct request *first_unexecuted(const struct qp *qp)
{
	ol_list_for_each(node, &qp->requests) {
		struct request *request = ol_container_of(node, struct request, node);

		if (!request->executed)
			return request->syndrome ? NULL : request;
	}
	return NULL;
}

static void execute_locally(struct qp *qp, struct request *request)
{
	if (request->opcode == MLX5_OPCODE_UMR && !window_update(qp, request))
		request->syndrome = MLX5_CQE_SYNDROME_MW_BIND_ERR;
	else if (!is_local(request))
		request->syndrome = (uint8_t)send_datagram(qp, request);
	request->executed = !request->syndrome;
}

static void step(struct qp *qp)
{
	struct request *oldest = ol_list_first(&qp->requests, struct request, node);

	if (!oldest->executed && !oldest->syndrome && (is_local(oldest) || qp->type == IBV_QPT_UD))
		execute_locally(qp, oldest);
	else if (qp->tries > qp->attr.retry_cnt)
		oldest->syndrome = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
	if (oldest->syndrome ||
	    (oldest->executed && (is_local(oldest) || qp->type == IBV_QPT_UD))) {
		complete(qp, oldest);
		return;
	}
	struct request *request = first_unexecuted(qp);
	struct qp *to = reach_connected(qp);
	const bool answers = to && reach_connected(to) == qp;
	/* While acknowledgements are lost, sends and writes still get through. */
	const bool goes = to && request && !is_local(request) &&
			  (answers || is_send(request) || is_write(request));
	const unsigned answer = goes ? transmit(qp, to, request) : ACKNOWLEDGED;

	if (!answers || answer == LOST) {
		if (!goes || answer)
			time_out(qp);
		return;
	}
	qp->tries = 0;
	if (answer == NOT_READY)
		pause_for_receiver(qp, to, request);
	else if (answer)
		request->syndrome = (uint8_t)answer;
	else
		qp->rnr_tries = 0;
	acknowledge(qp);
}

static void flush(struct qp *qp)
{
	ol_list_for_each_safe(node, &qp->requests) {
		struct request *request = ol_container_of(node, struct request, node);

		request->syndrome = MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
		complete(qp, request);
	}
	ol_list_init(&qp->requests);
	if (qp->flush_at)
		responder_flush(qp);
	qp->flush_at = 0;
}

static uint64_t ready_at(const struct qp *qp)
{
	const struct request *oldest = ol_list_first(&qp->requests, struct request, node);
	const struct qp *to = object_find(qp->attr.dest_qp_num, QP);
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that unlinking moves the head. */
	const struct qp *sender = to && oldest->opcode == MLX5_OPCODE_RDMA_READ ? to : qp;

	return ol_max(qp->wait_until, sender->object.context->device->busy_until);
}

static bool is_running(const struct device *device)
{
	return !device->set.hold && !device->set.fatal;
}

/* Returns when to come back: 0 if it did something, or OL_NEVER if it has nothing left. */
static uint64_t serve(struct qp *qp)
{
	unsigned steps = 0;

	for (; steps < BATCH && qp->attr.qp_state == IBV_QPS_RTS && !ol_list_empty(&qp->requests);
	     steps++) {
		if (ready_at(qp) > ol_now())
			return steps ? 0 : ready_at(qp);
		step(qp);
	}
	if (steps)
		return 0;
	if (qp->flush_at > ol_now())
		return qp->flush_at;
	if (qp->attr.qp_state == IBV_QPS_ERR)
		flush(qp);
	return OL_NEVER;
}

bool requester_turn(uint64_t *deadline)
{
	bool worked = false;

	ol_list_for_each(node, &contexts) {
		struct context *context = ol_container_of(node, struct context, node);

		if (context->uars && is_running(context->device))
			worked |= answer_doorbells(context);
	}
	ol_list_for_each_safe(node, &active) {
		struct qp *qp = ol_container_of(node, struct qp, active);

		if (!is_running(qp->object.context->device))
			continue;
		const uint64_t next = serve(qp);
		if (next == OL_NEVER)
			ol_list_remove(node);
		worked |= !next;
		*deadline = ol_min(*deadline, next ?: OL_NEVER);
	}
	return worked;
}

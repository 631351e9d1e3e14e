/*
 * The direct path against the real mlx5 driver. Both write the same requests to the same queue, in
 * turn, while the software adapter is held; the queue, its doorbell record and its doorbell must
 * then be equal.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/verbs/connectx.h"
#include "tests/verbs/rig.h"

#define RING_MAX (32 * OL_KIB)
#define BF_HALF 256
#define ADDRESS 0x1122334455667788
#define KEY 0xa1b2c3d4

static struct rig *rig;
static struct ibv_cq *cq;
static struct ibv_srq *srq;
static struct ibv_qp *qp;
static struct ol_mlx5_sq sq;
static char data[OL_INLINE_MAX];
static bool aligned; /* both take the same one of the doorbell's two buffers next */

/* All that a post may write. */
struct trace {
	char ring[RING_MAX];
	char doorbell[2 * BF_HALF];
	uint32_t record;
};

static int open_device(void **state)
{
	connectx("clear");
	connectx("add mlx5_0 %s", *state ? (const char *)*state : "");
	rig = rig_open();
	cq = ibv_create_cq(rig->device->context, 1024, NULL, NULL, 0);
	srq = ibv_create_srq(rig->device->pd,
			     &(struct ibv_srq_init_attr){.attr = {.max_wr = 63, .max_sge = 1}});
	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = (char)(i + 1);
	connectx("set mlx5_0 hold");
	return !rig->device->mlx5;
}

static int close_device(void **state)
{
	if (qp)
		ibv_destroy_qp(qp);
	qp = NULL;
	ibv_destroy_srq(srq);
	ibv_destroy_cq(cq);
	rig_close(rig);
	return 0;
}

/* Brings the queue pair to where it can send, with the driver's idea of its head at the start. */
static void restart(void)
{
	const struct ol_hca_port *port = &rig->device->port;
	struct ibv_qp_attr attributes = {.port_num = 1, .dest_qp_num = qp->qp_num};
	static const int masks[] = {0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0,
				    IBV_QP_SQ_PSN};

	for (unsigned step = 0; step < (qp->qp_type == IBV_QPT_UD ? 4 : 1); step++) {
		attributes.qp_state = step;
		assert_int_equal(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | masks[step]), 0);
	}
	if (qp->qp_type == IBV_QPT_RC) {
		assert_int_equal(ol_rc_qp_init(qp, port, IBV_ACCESS_REMOTE_WRITE), 0);
		assert_int_equal(ol_rc_qp_connect(qp, port, &rig->host.name, attributes, 1), 0);
	}
	ol_mlx5_sq_rewind(&sq);
}

static void open_qp(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr shape = {
		.send_cq = cq,
		.recv_cq = cq,
		.srq = srq,
		.cap = {.max_send_wr = 9,
			.max_send_sge = 1,
			.max_inline_data = type == IBV_QPT_UD ? 188 : OL_INLINE_MAX},
		.qp_type = type};

	qp = ibv_create_qp(rig->device->pd, &shape);
	assert_int_equal(ol_mlx5_sq_open(&sq, rig->device->mlx5, qp), 0);
}

static size_t ring_bytes(void)
{
	return (sq.mask + 1U) * OL_MLX5_BLOCK;
}

static void clear(void)
{
	memset(sq.ring, 0, ring_bytes());
	memset(sq.bf->address, 0, 2 * sq.bf->size);
	*sq.record = 0;
}

static void take(struct trace *trace)
{
	memset(trace, 0, sizeof(*trace));
	memcpy(trace->ring, sq.ring, ring_bytes());
	memcpy(trace->doorbell, sq.bf->address, sizeof(trace->doorbell));
	trace->record = *sq.record;
	clear();
}

/* Has the driver post, and returns what it wrote. */
static const struct trace *ask_driver(struct ibv_send_wr *work)
{
	static struct trace trace;
	struct ibv_send_wr *refused;
	uint64_t first;

	clear();
	assert_int_equal(ibv_post_send(qp, work, &refused), 0);
	take(&trace);
	memcpy(&first, trace.doorbell, sizeof(first));
	if (!aligned)
		sq.bf->buffer = (uintptr_t)sq.bf->address + (first ? 0 : BF_HALF);
	aligned = true;
	return &trace;
}

static void assert_wrote(const struct trace *expected)
{
	static struct trace trace;

	take(&trace);
	assert_memory_equal(trace.ring, expected->ring, sizeof(trace.ring));
	assert_memory_equal(trace.doorbell, expected->doorbell, sizeof(trace.doorbell));
	assert_int_equal(trace.record, expected->record);
}

static void compare(struct ibv_send_wr *work)
{
	const struct trace *expected = ask_driver(work);

	ol_mlx5_post(&sq, work);
	assert_wrote(expected);
}

static struct ibv_send_wr request_of(enum ibv_wr_opcode opcode, unsigned flags,
				     struct ibv_sge *buffer)
{
	return (struct ibv_send_wr){.sg_list = buffer,
				    .num_sge = buffer && buffer->length,
				    .opcode = opcode,
				    .send_flags = flags,
				    .imm_data = 0x01020304,
				    .wr.rdma = {ADDRESS, KEY}};
}

/* Leaves the queue's head so many blocks before its end, by running requests of one block. */
static void move_head(struct ibv_send_wr filler, unsigned blocks_left)
{
	restart();
	connectx("set mlx5_0 hold=0");
	filler.send_flags = IBV_SEND_SIGNALED;
	while (sq.head < sq.mask + 1U - blocks_left) {
		struct ibv_send_wr *refused;
		struct ibv_wc completion;

		assert_int_equal(ibv_post_send(qp, &filler, &refused), 0);
		while (!ibv_poll_cq(cq, 1, &completion))
			;
		sq.head++;
	}
	connectx("set mlx5_0 hold");
}

/* Runs `check` with requests at each of the places that make them wrap differently. */
static void at_each_place(struct ibv_send_wr filler, void (*check)(uint32_t length),
			  uint32_t length)
{
	for (unsigned blocks_left = 1; blocks_left <= OL_MLX5_BLOCKS_MAX; blocks_left++) {
		move_head(filler, blocks_left);
		aligned = false;
		check(length);
	}
}

static void check_rc(uint32_t length)
{
	struct ibv_sge buffer = {(uintptr_t)data, length, KEY};
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						     IBV_WR_SEND_WITH_INV};
	struct ibv_send_wr work[3];

	for (unsigned i = 0; i < 3; i++) {
		work[i] = request_of(opcodes[(length + i) % 3],
				     IBV_SEND_INLINE | (length >> i & 1 ? IBV_SEND_SIGNALED
									: IBV_SEND_SOLICITED),
				     &buffer);
		compare(&work[i]);
	}
	work[0] = request_of(IBV_WR_RDMA_READ, IBV_SEND_FENCE | IBV_SEND_SIGNALED, &buffer);
	compare(&work[0]);
	work[1].send_flags = 0;
	compare(&work[1]);
	work[1].next = &work[2];
	work[2].next = &work[0];
	compare(&work[1]);
}

static void sends_and_rdma_of_every_length_are_the_drivers(void **state)
{
	open_qp(IBV_QPT_RC);
	for (uint32_t length = 0; length <= OL_INLINE_MAX; length++)
		at_each_place(request_of(IBV_WR_RDMA_WRITE, 0, NULL), check_rc, length);
}

static void check_short_paths(uint32_t length)
{
	struct ibv_sge buffer = {(uintptr_t)data, length, KEY};
	struct ibv_send_wr send =
		request_of(IBV_WR_SEND, IBV_SEND_INLINE | IBV_SEND_SOLICITED, &buffer);
	struct ibv_send_wr write = request_of(IBV_WR_RDMA_WRITE, IBV_SEND_INLINE, &buffer);
	struct ibv_send_wr read = request_of(IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, &buffer);
	const struct trace *expected;

	if (length <= OL_MLX5_SHORT_SEND_MAX) {
		expected = ask_driver(&send);
		memcpy(ol_mlx5_next(&sq) + OL_MLX5_SEND_HEADER, data, length);
		ol_mlx5_send_in_place(&sq, ol_mlx5_next(&sq), length, MLX5_WQE_CTRL_SOLICITED);
		assert_wrote(expected);
	}
	expected = ask_driver(&read);
	char *last = ol_mlx5_next(&sq);
	ol_mlx5_ring(&sq, last,
		     ol_mlx5_add_read(&sq, last, buffer, ADDRESS, KEY, MLX5_WQE_CTRL_CQ_UPDATE));
	assert_wrote(expected);
	if (length > OL_MLX5_SHORT_WRITE_MAX)
		return;
	write.next = &read;
	read.send_flags |= IBV_SEND_FENCE;
	expected = ask_driver(&write);
	ol_mlx5_add_write(&sq, ol_mlx5_next(&sq), data, length, ADDRESS, KEY, 0);
	last = ol_mlx5_next(&sq);
	ol_mlx5_add_read(&sq, last, buffer, ADDRESS, KEY,
			 MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_FENCE);
	ol_mlx5_ring(&sq, last, 0);
	assert_wrote(expected);
}

static void the_short_paths_are_the_drivers(void **state)
{
	open_qp(IBV_QPT_RC);
	for (uint32_t length = 1; length <= OL_INLINE_MAX; length++)
		at_each_place(request_of(IBV_WR_RDMA_WRITE, 0, NULL), check_short_paths, length);
}

static void check_windows(uint32_t access)
{
	struct ibv_mw window = {.rkey = 0x123456fe, .type = IBV_MW_TYPE_2};
	struct ibv_mr region = {.lkey = KEY};
	struct ibv_sge buffer = {(uintptr_t)data, 60, 0};
	struct ibv_send_wr send = request_of(IBV_WR_SEND, IBV_SEND_INLINE, &buffer);
	struct ibv_send_wr read = request_of(IBV_WR_RDMA_READ, IBV_SEND_FENCE, &buffer);
	struct ibv_send_wr invalidation = request_of(IBV_WR_LOCAL_INV, IBV_SEND_SIGNALED, NULL);
	struct ibv_send_wr binding = {
		.opcode = IBV_WR_BIND_MW,
		.bind_mw = {&window, 0x123456ff, {&region, ADDRESS, OL_MW_MAX, access}}};

	compare(&binding);
	compare(&invalidation);
	compare(&read);
	binding.next = &send;
	compare(&binding);
	compare(&invalidation);
	compare(&send);
}

static void window_requests_and_their_fences_are_the_drivers(void **state)
{
	open_qp(IBV_QPT_RC);
	at_each_place(request_of(IBV_WR_RDMA_WRITE, 0, NULL), check_windows,
		      IBV_ACCESS_REMOTE_READ);
	at_each_place(request_of(IBV_WR_RDMA_WRITE, 0, NULL), check_windows,
		      IBV_ACCESS_REMOTE_WRITE);
}

static struct ibv_send_wr datagram;

static void check_ud(uint32_t length)
{
	struct ibv_sge buffer = {(uintptr_t)data, length, KEY};
	struct ibv_send_wr work = datagram;

	work.sg_list = &buffer;
	work.num_sge = length != 0;
	work.opcode = length ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
	work.send_flags = IBV_SEND_INLINE;
	compare(&work);
	work.send_flags = IBV_SEND_SIGNALED;
	compare(&work);
}

static void check_datagrams(void **state)
{
	struct ibv_ah_attr path = ol_hca_port_path(&rig->device->port, &rig->host.name);

	open_qp(IBV_QPT_UD);
	datagram = request_of(IBV_WR_SEND, 0, NULL);
	datagram.wr.ud.ah = ibv_create_ah(rig->device->pd, &path);
	datagram.wr.ud.remote_qpn = 0x654321;
	datagram.wr.ud.remote_qkey = 0x0a0b0c0d;
	for (uint32_t length = 0; length <= 188; length += 1 + length / 16)
		at_each_place(datagram, check_ud, length);
	ibv_destroy_ah(datagram.wr.ud.ah);
}

static void receives_are_the_drivers(void **state)
{
	struct ibv_sge buffers[] = {{ADDRESS, 100, KEY}, {ADDRESS + 1, 200, KEY + 1}};
	struct ibv_recv_wr work[] = {{1, &work[1], &buffers[0], 1}, {2, NULL, &buffers[1], 1}};
	struct ol_mlx5_rwqe before[64];
	struct ol_mlx5_rwqe expected[64];
	struct ibv_recv_wr *refused;
	struct ol_mlx5_srq direct;

	assert_int_equal(ol_mlx5_srq_open(&direct, rig->device->mlx5, srq), 0);
	for (unsigned round = 0; round < 31; round++) {
		memcpy(before, direct.places, sizeof(before));
		assert_int_equal(ibv_post_srq_recv(srq, work, &refused), 0);
		const uint32_t record = *direct.record;

		memcpy(expected, direct.places, sizeof(expected));
		memcpy(direct.places, before, sizeof(before));
		*direct.record = 0;
		ol_mlx5_srq_post(&direct, work);
		assert_memory_equal(direct.places, expected, sizeof(expected));
		assert_int_equal(*direct.record, record);
	}
	ol_mlx5_srq_close(&direct);
}

static void armings_are_the_drivers(void **state)
{
	struct ol_mlx5_cq direct;
	struct ibv_cq *queue = ol_mlx5_cq_create(&direct, rig->device->mlx5, rig->device->context,
						 (struct ibv_cq_init_attr_ex){.cqe = 7});

	for (int solicited = 0; solicited < 2; solicited++) {
		assert_int_equal(ibv_req_notify_cq(queue, solicited), 0);
		const uint64_t doorbell = *direct.doorbell;
		const uint32_t record = direct.records[1];

		*direct.doorbell = 0;
		direct.records[1] = ~0U;
		ol_mlx5_cq_arm(&direct, solicited);
		assert_int_equal(*direct.doorbell, doorbell);
		assert_int_equal(direct.records[1], record);
	}
	ibv_destroy_cq(queue);
}

/* 36 bytes are an 8-byte tagged message with its headers. */
static void a_short_message_is_one_block_by_blueflame_and_arrives_in_its_completion(void **state)
{
	struct end near;
	struct end far;

	connectx("set mlx5_0 hold=0");
	ends_connect(&near, rig->rc, &far, rig->rc);
	end_send(&near, 36, 0);
	await(far.received);
	connectx("set mlx5_0 hold");
	const struct ol_mlx5_sq *queue = &end_sq(&near)->mlx5;
	const uint64_t blocks = counted("blocks");
	const uint64_t scattered = counted("scattered");
	void *buffer = memset((void *)queue->bf->buffer, 0, BF_HALF);
	const char *request = ol_mlx5_next(queue);

	end_send(&near, 36, 0);
	assert_memory_equal(buffer, request, OL_MLX5_BLOCK);
	connectx("set mlx5_0 hold=0");
	await(far.received == 2);
	assert_int_equal(counted("blocks"), blocks + 1);
	assert_int_equal(counted("scattered"), scattered + 1);
	end_close(&near);
	end_close(&far);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_device, close_device)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(sends_and_rdma_of_every_length_are_the_drivers),
		TEST(the_short_paths_are_the_drivers),
		TEST(window_requests_and_their_fences_are_the_drivers),
		{"datagrams on InfiniBand are the driver's", check_datagrams, open_device,
		 close_device, NULL},
		{"datagrams on RoCE are the driver's", check_datagrams, open_device, close_device,
		 "roce"},
		TEST(receives_are_the_drivers),
		TEST(armings_are_the_drivers),
		TEST(a_short_message_is_one_block_by_blueflame_and_arrives_in_its_completion),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

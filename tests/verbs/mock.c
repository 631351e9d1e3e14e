#include "tests/verbs/mock.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/verbs/rig.h"

#undef ibv_query_port

struct mock_queue {
	struct ibv_cq queue;
	unsigned written;
	unsigned read;
	struct mock_completion {
		struct ibv_wc completion;
		struct mock_pair *pair;
		unsigned frees; /* unless it is a receive, which alone has a qp_num */
	} entries[];
};

struct mock_receives {
	struct ibv_srq queue;
	unsigned capacity;
	unsigned count;
	struct mock_receive {
		uint64_t id;
		struct ibv_sge buffer;
	} posted[];
};

struct mock mock;

void mock_reset(void)
{
	mock = (struct mock){
		.device = {.name = "mock0", .transport_type = IBV_TRANSPORT_IB},
		.limits = {.max_mr_size = UINT64_MAX,
			   .max_qp = 1 << 17,
			   .max_qp_wr = 32768,
			   .max_cqe = 1 << 22,
			   .max_qp_rd_atom = 16,
			   .max_qp_init_rd_atom = 16,
			   .max_ah = 64,
			   .max_srq = 1024,
			   .max_srq_wr = 32767,
			   .phys_port_cnt = 1},
		.inline_max = 512,
		.lockable = SIZE_MAX,
	};
}

static void complete(struct mock_pair *pair, struct ibv_wc completion, unsigned frees)
{
	struct mock_queue *queue = (struct mock_queue *)pair->pair.send_cq;

	assert_true(queue->written - queue->read < (unsigned)queue->queue.cqe);
	queue->entries[queue->written++ % queue->queue.cqe] =
		(struct mock_completion){completion, pair, frees};
	mock.completions++;
}

static void execute(struct mock_pair *pair)
{
	const struct ibv_send_wr *request = &pair->requests[pair->executed++ % MOCK_DEPTH_MAX];
	const enum ibv_wc_status status = pair->fails_with;

	if (status)
		pair->fails_with = IBV_WC_WR_FLUSH_ERR;
	else if (!(request->send_flags & IBV_SEND_SIGNALED))
		return;
	/* The opcode of a failed request is undefined. */
	const enum ibv_wc_opcode opcode = status				? IBV_WC_RECV
					  : request->opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ
										: IBV_WC_SEND;
	complete(pair, (struct ibv_wc){.wr_id = request->wr_id, .status = status, .opcode = opcode},
		 pair->executed);
}

void *mock_receive(struct mock_pair *pair, struct ibv_wc completion)
{
	struct mock_receives *receives = (struct mock_receives *)pair->pair.srq;

	if (!receives->count || pair->fails_with || pair->state < IBV_QPS_RTR)
		return NULL;
	const struct mock_receive *receive = &receives->posted[--receives->count];
	completion.wr_id = receive->id;
	completion.qp_num = pair->pair.qp_num;
	if (completion.byte_len > receive->buffer.length)
		completion.status = IBV_WC_LOC_LEN_ERR;
	complete(pair, completion, 0);
	return (void *)(uintptr_t)receive->buffer.addr;
}

unsigned mock_receives_posted(const struct ibv_srq *queue)
{
	return ((const struct mock_receives *)queue)->count;
}

void mock_execute(void)
{
	for (struct mock_pair *pair = mock.pairs; pair; pair = pair->next)
		while (pair->executed != pair->posted && (!pair->stalled || pair->fails_with))
			execute(pair);
}

static int poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions)
{
	struct mock_queue *queue = (struct mock_queue *)cq;
	int count = 0;

	mock_execute();
	while (count < capacity && queue->read != queue->written) {
		const struct mock_completion *entry = &queue->entries[queue->read++ % cq->cqe];

		if (entry->pair) {
			if (!entry->completion.qp_num)
				entry->pair->freed = entry->frees;
			completions[count++] = entry->completion;
		}
	}
	return count;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
	struct mock_pair *pair = (struct mock_pair *)qp;

	*refused = request;
	if (mock.post_error)
		return mock.post_error;
	for (; request; request = request->next, mock.requests++) {
		assert_true(pair->posted - pair->freed < pair->cap.max_send_wr);
		if (request->send_flags & IBV_SEND_INLINE) {
			assert_int_not_equal(request->opcode, IBV_WR_RDMA_READ);
			assert_true(request->sg_list->length <= pair->cap.max_inline_data);
		} else if (request->num_sge) {
			assert_int_not_equal(request->sg_list->lkey, 0);
		}
		pair->requests[pair->posted++ % MOCK_DEPTH_MAX] = *request;
	}
	mock.doorbells++;
	return 0;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *request,
			 struct ibv_recv_wr **refused)
{
	struct mock_receives *receives = (struct mock_receives *)srq;

	for (; request; request = request->next) {
		assert_true(receives->count < receives->capacity);
		receives->posted[receives->count++] =
			(struct mock_receive){request->wr_id, *request->sg_list};
	}
	return 0;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	mock.solicited_only = solicited_only;
	return 0;
}

static int release(void *object)
{
	free(object);
	return 0;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = calloc(2, sizeof(struct ibv_device *));

	*list = &mock.device;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = malloc(sizeof(*context));
	*context = (struct ibv_context){
		.device = device,
		.ops = {.poll_cq = poll_cq,
			.post_send = post_send,
			.post_srq_recv = post_srq_recv,
			.req_notify_cq = req_notify_cq},
		.cmd_fd = eventfd(0, 0),
		.async_fd = eventfd(0, 0),
	};
	return context;
}

int ibv_close_device(struct ibv_context *context)
{
	close(context->cmd_fd);
	close(context->async_fd);
	return release(context);
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	*device_attr = mock.limits;
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
		   struct _compat_ibv_port_attr *port_attr)
{
	*(struct ibv_port_attr *)port_attr =
		(struct ibv_port_attr){.state = IBV_PORT_ACTIVE,
				       .active_mtu = IBV_MTU_4096,
				       .gid_tbl_len = 1,
				       .max_msg_sz = 1 << 30,
				       .pkey_tbl_len = 1,
				       .lid = 7,
				       .link_layer = IBV_LINK_LAYER_INFINIBAND};
	return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t max_entries, uint32_t flags, size_t entry_size)
{
	*entries = (struct ibv_gid_entry){.gid.raw = {0xfe, 0x80, [15] = 1}, .port_num = 1};
	return 1;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	*pkey = 0xffff;
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = calloc(1, sizeof(*pd));

	pd->context = context;
	return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	assert_int_equal(pd->handle, 0);
	return release(pd);
}

/* A protection domain's handle counts its regions. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned access)
{
	assert_true(!(access & IBV_ACCESS_REMOTE_WRITE) || (access & IBV_ACCESS_LOCAL_WRITE));
	if (length > mock.lockable - mock.locked) {
		errno = ENOMEM;
		return NULL;
	}
	struct ibv_mr *region = malloc(sizeof(*region));
	const uint32_t key = ++mock.registrations;
	*region = (struct ibv_mr){.pd = pd, .length = length, .lkey = key, .rkey = key};
	mock.locked += length;
	__atomic_store_n(&mock.last_access, access, __ATOMIC_RELAXED);
	__atomic_add_fetch(&pd->handle, 1, __ATOMIC_RELAXED);
	if (mock.while_registering)
		mock.while_registering();
	return region;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	mock.locked -= mr->length;
	__atomic_sub_fetch(&mr->pd->handle, 1, __ATOMIC_RELAXED);
	return release(mr);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct ibv_comp_channel *channel = calloc(1, sizeof(*channel));

	channel->fd = eventfd(0, 0);
	return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	close(channel->fd);
	return release(channel);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct mock_queue *queue = calloc(1, sizeof(*queue) + cqe * sizeof(queue->entries[0]));

	assert_true(cqe <= mock.limits.max_cqe);
	queue->queue.context = context;
	queue->queue.cqe = cqe;
	return &queue->queue;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	return release(cq);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	const uint32_t capacity = srq_init_attr->attr.max_wr;

	assert_true((int)capacity <= mock.limits.max_srq_wr);
	struct mock_receives *receives =
		calloc(1, sizeof(*receives) + capacity * sizeof(receives->posted[0]));
	receives->queue.context = pd->context;
	receives->capacity = capacity;
	return &receives->queue;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	return 0;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	return release(srq);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	assert_true((int)++mock.handles <= mock.limits.max_ah);
	return calloc(1, sizeof(struct ibv_ah));
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	mock.handles--;
	return release(ah);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	static uint32_t number = 100;

	assert_true((int)qp_init_attr->cap.max_send_wr <= mock.limits.max_qp_wr);
	if (qp_init_attr->cap.max_inline_data > mock.inline_max) {
		errno = EINVAL;
		return NULL;
	}
	struct mock_pair *pair = calloc(1, sizeof(*pair));
	pair->pair = (struct ibv_qp){.context = pd->context,
				     .qp_context = qp_init_attr->qp_context,
				     .send_cq = qp_init_attr->send_cq,
				     .srq = qp_init_attr->srq,
				     .qp_num = number++,
				     .qp_type = qp_init_attr->qp_type};
	pair->cap = qp_init_attr->cap;
	pair->next = mock.pairs;
	mock.pairs = pair;
	return &pair->pair;
}

static void discard_completions(const struct mock_pair *pair)
{
	struct mock_queue *queue = (struct mock_queue *)pair->pair.send_cq;

	for (unsigned i = queue->read; i != queue->written; i++)
		if (queue->entries[i % queue->queue.cqe].pair == pair)
			queue->entries[i % queue->queue.cqe].pair = NULL;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct mock_pair *pair = (struct mock_pair *)qp;

	if (attr->qp_state == IBV_QPS_ERR) {
		pair->fails_with = IBV_WC_WR_FLUSH_ERR;
		return 0;
	}
	if (attr->qp_state == IBV_QPS_RESET) {
		discard_completions(pair);
		pair->fails_with = IBV_WC_SUCCESS;
		pair->freed = pair->executed = pair->posted;
	} else {
		assert_int_equal(attr->qp_state, pair->state + 1);
	}
	pair->state = attr->qp_state;
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct mock_pair **at = &mock.pairs;

	while (&(*at)->pair != qp)
		at = &(*at)->next;
	discard_completions(*at);
	*at = (*at)->next;
	return release(qp);
}

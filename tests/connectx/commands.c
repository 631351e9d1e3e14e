/* The uverbs commands, answered as the kernel's mlx5 driver would for a ConnectX-6. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/connectx/adapter.h"

#define EXTENDED(command) (IB_USER_VERBS_CMD_FLAG_EXTENDED | (command))
#define ARP_TIMEOUT_MS 1000
#define NEVER_ARMED 3 /* the sequence number before the driver's first */

int command_open(struct context *context, const struct cx_request *request, struct cx_reply *reply)
{
	const struct mlx5_ib_alloc_ucontext_req_v2 *asked = (const void *)request->body;

	if (asked->flags & MLX5_IB_ALLOC_UCTX_DEVX)
		return EOPNOTSUPP;
	ol_list_for_each(node, &devices) {
		struct device *device = ol_container_of(node, struct device, node);

		if (device->inode == request->argument && !device->set.fatal)
			context->device = device;
	}
	if (!context->device)
		return EIO;
	context->device->count.opens++;
	context->uar_fd = memfd_create("doorbells", 0);
	if (ftruncate(context->uar_fd, (off_t)UARS_MAX * PAGE))
		abort();
	context->uars = mmap(NULL, (size_t)UARS_MAX * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED,
			     context->uar_fd, 0);
	*(struct mlx5_ib_alloc_ucontext_resp *)(void *)reply->body =
		(struct mlx5_ib_alloc_ucontext_resp){
			.qp_tab_size = 1 << 18,
			.bf_reg_size = 2 * BF_HALF,
			.tot_bfregs = 2 * STATIC_UARS,
			.cache_line_size = 64,
			.max_sq_desc_sz = 1024,
			.max_rq_desc_sz = 512,
			.max_send_wqebb = 32768,
			.max_recv_wr = 32768,
			.max_srq_recv_wr = (uint32_t)context->device->set.max_srq_wr + 1,
			.num_ports = 1,
			.response_length = sizeof(struct mlx5_ib_alloc_ucontext_resp),
			.cqe_version = 1,
			.cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
			.log_uar_size = 12,
			.num_uars_per_page = 1,
			.num_dyn_bfregs = 2 * (UARS_MAX - STATIC_UARS),
		};
	return 0;
}

/* The offset, in pages, is a command above an index. */
int command_map(struct context *context, uint64_t offset, struct cx_reply *reply)
{
	const uint64_t command = offset / PAGE >> 8;
	const uint64_t page =
		offset / PAGE % 256 + (command == MLX5_IB_MMAP_ALLOC_WC ? STATIC_UARS : 0);

	if ((command > MLX5_IB_MMAP_NC_PAGE && command != MLX5_IB_MMAP_ALLOC_WC) ||
	    page >= UARS_MAX)
		return EINVAL;
	context->uar_count = (unsigned)ol_max(context->uar_count, page + 1);
	reply->value = page * PAGE;
	return 0;
}

int command_resolve(struct device *device, const struct path *path, struct cx_reply *reply)
{
	if (path->global ? path->gid_index >= GIDS_MAX ||
				   !device->gids[path->gid_index].global.interface_id
			 : device->set.roce || device->set.grh)
		return EINVAL;
	if (!device->set.roce)
		return 0;
	if (device->set.arp_timeouts)
		device->set.arp_timeouts--;
	else if (fabric_find(device, path))
		return 0;
	reply->delay_ms = ARP_TIMEOUT_MS;
	return ETIMEDOUT;
}

static int query_device(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct device *device = context->device;

	*(struct ib_uverbs_query_device_resp *)(void *)reply->body =
		(struct ib_uverbs_query_device_resp){
			.fw_ver = UINT64_C(20) << 32 | 39 << 16,
			.node_guid = htobe64(device->number + 1),
			.sys_image_guid = htobe64(device->number + 1),
			.max_mr_size = UINT64_MAX,
			.page_size_cap = ~(uint64_t)(PAGE - 1),
			.vendor_id = (uint32_t)device->set.vendor,
			.vendor_part_id = 4123,
			.max_qp = (uint32_t)device->set.max_qp,
			.max_qp_wr = (uint32_t)device->set.max_qp_wr,
			.device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW |
					    IBV_DEVICE_MEM_WINDOW_TYPE_2B |
					    IBV_DEVICE_MEM_MGT_EXTENSIONS,
			.max_sge = 30,
			.max_sge_rd = 30,
			.max_cq = 1 << 24,
			.max_cqe = (uint32_t)device->set.max_cqe,
			.max_mr = 1 << 24,
			.max_pd = 1 << 23,
			.max_qp_rd_atom = 16,
			.max_qp_init_rd_atom = (uint32_t)device->set.max_reads,
			.atomic_cap = IBV_ATOMIC_HCA,
			.max_mw = (uint32_t)device->set.max_mw,
			.max_ah = (uint32_t)device->set.max_ah,
			.max_srq = (uint32_t)device->set.max_srq,
			.max_srq_wr = device->set.max_srq ? (uint32_t)device->set.max_srq_wr : 0,
			.max_srq_sge = 31,
			.max_pkeys = PKEYS_MAX,
			.phys_port_cnt = 1,
		};
	return 0;
}

static int query_port(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct device *device = context->device;

	*(struct ib_uverbs_query_port_resp *)(void *)reply->body =
		(struct ib_uverbs_query_port_resp){
			.max_msg_sz = 1 << 30,
			.gid_tbl_len = GIDS_MAX,
			.pkey_tbl_len = PKEYS_MAX,
			.lid = (uint16_t)device->set.lid,
			.sm_lid = !device->set.roce,
			.state = (uint8_t)device->set.state,
			.max_mtu = IBV_MTU_4096,
			.active_mtu = (uint8_t)__builtin_ctzll(device->set.mtu / 128),
			.max_vl_num = 1,
			.active_width = 2,
			.active_speed = (uint8_t)device->set.speed,
			.phys_state = device->set.state == IBV_PORT_DOWN ? 2 : 5,
			.link_layer = device->set.roce ? IBV_LINK_LAYER_ETHERNET
						       : IBV_LINK_LAYER_INFINIBAND,
			.flags = device->set.grh ? IBV_QPF_GRH_REQUIRED : 0,
		};
	return ((const struct ib_uverbs_query_port *)command)->port_num == 1 ? 0 : EINVAL;
}

/* Most responses start with the new object's handle, and go on with a word or two. */
static int respond(struct cx_reply *reply, const struct object *object, uint32_t second,
		   uint32_t third)
{
	memcpy(reply->body, (uint32_t[]){object->handle, second, third}, 3 * sizeof(uint32_t));
	return 0;
}

static int alloc_pd(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct object *pd = object_new(context, PD, sizeof(*pd), 0, 0);

	return respond(reply, pd, pd->handle, 0);
}

static int create_ah(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct ib_uverbs_create_ah *asked = command;
	struct device *device = context->device;
	struct path path = {.gid_index = asked->attr.grh.sgid_index,
			    .global = asked->attr.is_global};

	memcpy(path.gid.raw, asked->attr.grh.dgid, sizeof(path.gid.raw));
	const int error = command_resolve(device, &path, reply);
	if (error || device->count.handles == device->set.max_ah)
		return error ?: ENOMEM;
	device->count.handles++;
	return respond(reply, object_new(context, AH, sizeof(struct object), 0, 0), 0, 0);
}

static int reg_mr(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct ib_uverbs_reg_mr *asked = command;
	const unsigned access = asked->access_flags;
	const bool on_demand = access & IBV_ACCESS_ON_DEMAND;
	struct object *pd = object_owned(context, asked->pd_handle, PD);

	if (on_demand && context->device->set.odp_refused)
		return EOPNOTSUPP;
	if (!pd || !asked->length || (asked->start ^ asked->hca_va) % PAGE ||
	    ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
	     !(access & IBV_ACCESS_LOCAL_WRITE)))
		return EINVAL;
	struct mkey *region = object_new(context, MR, sizeof(*region), asked->start,
					 on_demand ? 0 : asked->length);
	if (!region)
		return ENOMEM;
	object_use(&region->object, pd);
	region->key = region->object.handle << 8 | (region->object.handle & 0xff);
	region->valid = true;
	region->access = access;
	region->iova = on_demand && context->device->set.odp_fails ? asked->start : asked->hca_va;
	region->address = asked->start;
	region->length = asked->length;
	context->device->count.registrations++;
	context->device->count.regions++;
	context->device->count.relaxed += !!(access & IBV_ACCESS_RELAXED_ORDERING);
	return respond(reply, &region->object, region->key, region->key);
}

static int alloc_mw(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct ib_uverbs_alloc_mw *asked = command;
	struct object *pd = object_owned(context, asked->pd_handle, PD);

	if (asked->mw_type != IBV_MW_TYPE_2 || !context->device->set.max_mw ||
	    context->device->set.mw_refused)
		return EOPNOTSUPP;
	if (!pd)
		return EINVAL;
	struct mkey *window = object_new(context, MW, sizeof(*window), 0, 0);
	object_use(&window->object, pd);
	window->key = window->object.handle << 8;
	return respond(reply, &window->object, window->key, 0);
}

static struct event_file *find_channel(const struct context *context, int32_t inode)
{
	ol_list_for_each(node, &context->event_files) {
		struct event_file *file = ol_container_of(node, struct event_file, node);

		if (file->inode == (uint32_t)inode)
			return file;
	}
	return NULL;
}

/* `response_size` is that of the part before the driver's. */
static int make_cq(struct context *context, const struct ib_uverbs_ex_create_cq *asked,
		   const struct mlx5_ib_create_cq *queue, struct cx_reply *reply,
		   size_t response_size)
{
	/* The driver asks for one entry less than the power of two that it has made. */
	const uint32_t size = asked->cqe + 1;

	if (asked->cqe > context->device->set.max_cqe || (size & asked->cqe))
		return EINVAL;
	struct cq *cq = object_new(context, CQ, sizeof(*cq), queue->buf_addr,
				   (uint64_t)size * queue->cqe_size);
	if (!cq)
		return ENOMEM;
	cq->object.user_handle = asked->user_handle;
	cq->buffer = queue->buf_addr;
	cq->record = queue->db_addr;
	cq->size = size;
	cq->entry_size = queue->cqe_size;
	cq->ignores_overrun = asked->flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN;
	cq->channel = find_channel(context, asked->comp_channel);
	/* A record of zeros would read as the first arming. */
	cq->fired = NEVER_ARMED;
	cq->arm_word = NEVER_ARMED << 28;
	dma_write(context, cq->record + sizeof(uint32_t), &(uint32_t){htobe32(cq->arm_word)},
		  sizeof(uint32_t));
	ol_list_append(&context->cqs, &cq->node);
	respond(reply, &cq->object, asked->cqe, 0);
	memcpy(reply->body + response_size, &cq->object.handle, sizeof(uint32_t));
	return 0;
}

static int create_cq(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct ib_uverbs_create_cq *asked = command;

	return make_cq(context,
		       &(struct ib_uverbs_ex_create_cq){.user_handle = asked->user_handle,
							.cqe = asked->cqe,
							.comp_channel = asked->comp_channel},
		       (const void *)(asked + 1), reply, sizeof(struct ib_uverbs_create_cq_resp));
}

static int create_cq_ex(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct ib_uverbs_ex_create_cq *asked = command;

	return make_cq(context, asked, (const void *)(asked + 1), reply,
		       sizeof(struct ib_uverbs_ex_create_cq_resp));
}

static int create_srq(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct ib_uverbs_create_srq *asked = command;
	const struct mlx5_ib_create_srq *queue = (const void *)(asked + 1);
	struct object *pd = object_owned(context, asked->pd_handle, PD);
	const uint32_t size = asked->max_wr + 1;
	const uint32_t stride = (asked->max_sge + 1) * sizeof(struct mlx5_wqe_data_seg);

	if (!context->device->set.max_srq)
		return EOPNOTSUPP;
	if (!pd || (size & asked->max_wr) || (stride & (stride - 1)))
		return EINVAL;
	struct srq *srq =
		object_new(context, SRQ, sizeof(*srq), queue->buf_addr, (uint64_t)size * stride);
	if (!srq)
		return ENOMEM;
	srq->object.user_handle = asked->user_handle;
	object_use(&srq->object, pd);
	srq->rq = (struct rq){.buffer = queue->buf_addr,
			      .record = queue->db_addr,
			      .size = size,
			      .stride = stride};
	respond(reply, &srq->object, asked->max_wr, asked->max_sge);
	memcpy(reply->body + sizeof(struct ib_uverbs_create_srq_resp), &srq->object.handle,
	       sizeof(uint32_t));
	return 0;
}

static int modify_srq(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct ib_uverbs_modify_srq *asked = command;
	struct srq *srq = object_owned(context, asked->srq_handle, SRQ);

	if (!srq || asked->attr_mask != IBV_SRQ_LIMIT || asked->srq_limit >= srq->rq.size)
		return EINVAL;
	srq->limit = asked->srq_limit;
	return 0;
}

static int query_qp(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct qp *qp =
		object_owned(context, ((const struct ib_uverbs_query_qp *)command)->qp_handle, QP);

	if (qp)
		memcpy(reply->body, &qp->attr, sizeof(qp->attr));
	return qp ? 0 : EINVAL;
}

/* A command that ends a queue has the response's address before the handle. */
static int destroy(struct context *context, enum kind kind, const void *command,
		   struct cx_reply *reply)
{
	const uint32_t *words = command;
	struct object *object = object_owned(context, words[kind >= CQ ? 2 : 0], kind);
	uint32_t *events = (void *)reply->body;

	if (!object || object->users)
		return object ? EBUSY : EINVAL;
	if (kind == CQ) {
		const struct cq *cq = (const struct cq *)object;

		*events++ = cq->events ? cq->events - event_recall(cq->channel, object->user_handle)
				       : 0;
	}
	*events = object_free(object);
	return 0;
}

static const struct handler {
	uint32_t command;
	int (*run)(struct context *context, const void *command, struct cx_reply *reply);
	enum kind destroys; /* without `run` */
} handlers[] = {
	{IB_USER_VERBS_CMD_QUERY_DEVICE, query_device, 0},
	{IB_USER_VERBS_CMD_QUERY_PORT, query_port, 0},
	{IB_USER_VERBS_CMD_ALLOC_PD, alloc_pd, 0},
	{IB_USER_VERBS_CMD_CREATE_AH, create_ah, 0},
	{IB_USER_VERBS_CMD_REG_MR, reg_mr, 0},
	{IB_USER_VERBS_CMD_ALLOC_MW, alloc_mw, 0},
	{IB_USER_VERBS_CMD_CREATE_CQ, create_cq, 0},
	{EXTENDED(IB_USER_VERBS_EX_CMD_CREATE_CQ), create_cq_ex, 0},
	{IB_USER_VERBS_CMD_CREATE_SRQ, create_srq, 0},
	{IB_USER_VERBS_CMD_MODIFY_SRQ, modify_srq, 0},
	{IB_USER_VERBS_CMD_CREATE_QP, qp_create, 0},
	{IB_USER_VERBS_CMD_MODIFY_QP, qp_modify, 0},
	{IB_USER_VERBS_CMD_QUERY_QP, query_qp, 0},
	{IB_USER_VERBS_CMD_DEALLOC_PD, NULL, PD},
	{IB_USER_VERBS_CMD_DESTROY_AH, NULL, AH},
	{IB_USER_VERBS_CMD_DEREG_MR, NULL, MR},
	{IB_USER_VERBS_CMD_DEALLOC_MW, NULL, MW},
	{IB_USER_VERBS_CMD_DESTROY_CQ, NULL, CQ},
	{IB_USER_VERBS_CMD_DESTROY_SRQ, NULL, SRQ},
	{IB_USER_VERBS_CMD_DESTROY_QP, NULL, QP},
};

int command_run(struct context *context, const struct cx_request *request, struct cx_reply *reply,
		int *fd)
{
	if (request->argument == IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL) {
		*fd = event_file_new(context, sizeof(struct ib_uverbs_comp_event_desc))->theirs;
		return 0;
	}
	for (const struct handler *handler = handlers; handler < handlers + ol_count_of(handlers);
	     handler++) {
		if (handler->command != request->argument)
			continue;
		/* After a fatal error the kernel pretends that objects are destroyed. */
		if (!handler->run)
			return destroy(context, handler->destroys, request->body, reply);
		return context->device->set.fatal ? EIO
						  : handler->run(context, request->body, reply);
	}
	return EOPNOTSUPP;
}

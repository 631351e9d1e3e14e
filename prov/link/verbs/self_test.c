#include "link/verbs/self_test.h"

#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "link/verbs/mlx5/receive.h"
#include "link/verbs/mr_cache.h"
#include "link/verbs/path.h"

#define DEPTH 8
#define AREA 512
#define INLINE_DATA 200
#define ACK_TIMEOUT 14 /* the code for 67 ms */
#define PATIENCE (2 * OL_SECOND)
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

/* A queue pair with all that it needs. */
struct end {
	const struct ol_hca_opened *hca;
	struct ol_mlx5 *mlx5;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mw *mw;
	struct ol_mlx5_sq direct_sq;
	struct ol_mlx5_cq direct_cq;
	struct ol_mlx5_srq direct_srq;
	uint64_t iova_shift;  /* from an address to the iova that RDMA uses for it */
	uint32_t invalidated; /* the key, if the latest message invalidated one */
	uint8_t round;
	struct areas {
		char source[AREA];
		char sink[AREA];
		uint64_t word;
	} * areas;
};

static bool open_queues(struct end *end)
{
	struct ibv_context *context = end->hca->context;
	struct ibv_srq_init_attr receives = {.attr = {.max_wr = DEPTH, .max_sge = 1}};

	end->cq = end->mlx5 ? ol_mlx5_cq_create(&end->direct_cq, end->mlx5, context,
						(struct ibv_cq_init_attr_ex){.cqe = DEPTH - 1})
			    : ibv_create_cq(context, DEPTH, NULL, NULL, 0);
	end->srq = ibv_create_srq(end->pd, &receives);
	if (!end->cq || !end->srq)
		return false;
	struct ibv_qp_init_attr shape = {
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.srq = end->srq,
		.cap = {.max_send_wr = DEPTH,
			.max_send_sge = 1,
			.max_inline_data = end->mlx5 ? INLINE_DATA : 0},
		.qp_type = IBV_QPT_RC,
	};
	end->qp = ibv_create_qp(end->pd, &shape);
	return end->qp && !ol_rc_qp_init(end->qp, &end->hca->port, REMOTE_ACCESS) &&
	       (!end->mlx5 || (!ol_mlx5_sq_open(&end->direct_sq, end->mlx5, end->qp) &&
			       !ol_mlx5_srq_open(&end->direct_srq, end->mlx5, end->srq)));
}

/* Close it whether or not this succeeds. */
static bool open_end(struct end *end, unsigned access)
{
	end->pd = ibv_alloc_pd(end->hca->context);
	end->areas = calloc(1, sizeof(*end->areas));
	if (end->pd && end->areas)
		end->mr = ibv_reg_mr_iova2(end->pd, end->areas, sizeof(*end->areas),
					   (uintptr_t)end->areas, IBV_ACCESS_LOCAL_WRITE | access);
	return end->mr && open_queues(end);
}

static void close_end(struct end *end)
{
	if (end->mw)
		ibv_dealloc_mw(end->mw);
	if (end->qp)
		ibv_destroy_qp(end->qp);
	if (end->srq)
		ibv_destroy_srq(end->srq);
	if (end->cq)
		ibv_destroy_cq(end->cq);
	if (end->mr)
		ibv_dereg_mr(end->mr);
	if (end->pd)
		ibv_dealloc_pd(end->pd);
	ol_mlx5_srq_close(&end->direct_srq);
	free(end->areas);
}

static bool connect_to(const struct end *end, const struct end *peer)
{
	const struct ibv_qp_attr attributes = {.dest_qp_num = peer->qp->qp_num,
					       .max_rd_atomic = 1,
					       .max_dest_rd_atomic = 1,
					       .timeout = ACK_TIMEOUT,
					       .retry_cnt = 2};
	struct ol_name name = {.qpn = peer->qp->qp_num};

	ol_hca_port_describe(&peer->hca->port, &name);
	return ol_hca_port_reaches(&end->hca->port, &name) &&
	       !ol_rc_qp_connect(end->qp, &end->hca->port, &name, attributes, 1);
}

/* As ibv_poll_cq, with the fields that the tests look at. */
static int poll_directly(struct end *end, struct ibv_wc *completion)
{
	const struct ol_mlx5_cqe *entry = ol_mlx5_cq_take(&end->direct_cq);

	if (!entry)
		return 0;
	const unsigned opcode = ol_mlx5_opcode(entry);

	if (opcode >= MLX5_CQE_REQ_ERR || ol_mlx5_qpn(entry) != end->qp->qp_num)
		return -1;
	*completion = (struct ibv_wc){0};
	if (opcode != MLX5_CQE_REQ) {
		char *sink = (char *)(uintptr_t)ol_mlx5_srq_complete(&end->direct_srq, entry);

		memmove(sink, ol_mlx5_message(entry, sink),
			ol_min(be32toh(entry->fields.byte_cnt), AREA));
		completion->wc_flags = opcode == MLX5_CQE_RESP_SEND_INV ? IBV_WC_WITH_INV : 0;
		completion->invalidated_rkey = be32toh(entry->fields.imm_inval_pkey);
	}
	ol_mlx5_cq_release(&end->direct_cq);
	return 1;
}

static bool await_completion(struct end *end)
{
	const uint64_t deadline = ol_now() + PATIENCE;
	struct ibv_wc completion;
	int count;

	/* The queue is looked at once more after the deadline, in case this thread was stopped. */
	for (bool late = false;; sched_yield()) {
		count = end->mlx5 ? poll_directly(end, &completion)
				  : ibv_poll_cq(end->cq, 1, &completion);
		if (count || late)
			break;
		late = ol_now() > deadline;
	}
	if (count != 1 || completion.status != IBV_WC_SUCCESS)
		return false;
	if (completion.wc_flags & IBV_WC_WITH_INV)
		end->invalidated = completion.invalidated_rkey;
	return true;
}

static bool run(struct end *end, struct ibv_send_wr work)
{
	struct ibv_send_wr *refused;

	work.send_flags |= IBV_SEND_SIGNALED;
	if (end->mlx5)
		ol_mlx5_post(&end->direct_sq, &work);
	else if (ibv_post_send(end->qp, &work, &refused))
		return false;
	return await_completion(end);
}

static bool post_receive(struct end *end)
{
	struct ibv_sge buffer = {(uintptr_t)end->areas->sink, AREA, end->mr->lkey};
	struct ibv_recv_wr work = {.wr_id = buffer.addr, .sg_list = &buffer, .num_sge = 1};
	struct ibv_recv_wr *refused;

	if (!end->mlx5)
		return !ibv_post_srq_recv(end->srq, &work, &refused);
	ol_mlx5_srq_post(&end->direct_srq, &work);
	return true;
}

/* A write's completion does not prove that it is visible, but that of a later read does. */
static bool flush(struct end *end, uint32_t key)
{
	struct ibv_sge word = {(uintptr_t)&end->areas->word, sizeof(end->areas->word),
			       end->mr->lkey};

	return run(end, (struct ibv_send_wr){.sg_list = &word,
					     .num_sge = 1,
					     .opcode = IBV_WR_RDMA_READ,
					     .send_flags = IBV_SEND_FENCE,
					     .wr.rdma = {word.addr + end->iova_shift, key}});
}

/* Moves new bytes from the source to the sink. `key` is for RDMA, or is the one to invalidate. */
static bool copies(struct end *end, enum ibv_wr_opcode opcode, uint32_t length, uint32_t key)
{
	struct areas *areas = end->areas;
	const bool reads = opcode == IBV_WR_RDMA_READ;
	const bool sends = !reads && opcode != IBV_WR_RDMA_WRITE;
	struct ibv_sge buffer = {(uintptr_t)(reads ? areas->sink : areas->source), length,
				 end->mr->lkey};
	const struct ibv_send_wr work = {
		.sg_list = &buffer,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = end->mlx5 && !reads && length <= INLINE_DATA ? IBV_SEND_INLINE : 0,
		.invalidate_rkey = key,
		.wr.rdma = {(uintptr_t)(reads ? areas->source : areas->sink) + end->iova_shift,
			    key},
	};

	end->round++;
	for (uint32_t i = 0; i < length; i++)
		areas->source[i] = (char)(end->round + i);
	if ((sends && !post_receive(end)) || !run(end, work))
		return false;
	if (sends ? !await_completion(end) : !reads && !flush(end, key))
		return false;
	return !memcmp(areas->source, areas->sink, length);
}

bool ol_self_test_direct(const struct ol_hca_opened *hca, struct ol_mlx5 *mlx5)
{
	/* Each way that data travels: in either half of a completion, in a request, and apart. */
	static const uint32_t lengths[] = {8, 36, INLINE_DATA, AREA};
	struct end end = {.hca = hca, .mlx5 = mlx5};
	bool works = open_end(&end, REMOTE_ACCESS) && connect_to(&end, &end);

	for (size_t i = 0; works && i < ol_count_of(lengths); i++)
		works = copies(&end, IBV_WR_SEND, lengths[i], 0) &&
			copies(&end, IBV_WR_RDMA_WRITE, lengths[i], end.mr->rkey) &&
			copies(&end, IBV_WR_RDMA_READ, lengths[i], end.mr->rkey);
	close_end(&end);
	return works;
}

/* Binds the window under a new key, and reads through it. */
static bool binds(struct end *end)
{
	const uint32_t key = ibv_inc_rkey(end->mw->rkey);
	const struct ibv_mw_bind_info range = {end->mr, (uintptr_t)end->areas->source, AREA,
					       IBV_ACCESS_REMOTE_READ};
	const bool bound = run(end, (struct ibv_send_wr){.opcode = IBV_WR_BIND_MW,
							 .bind_mw = {end->mw, key, range}});

	end->mw->rkey = key;
	return bound && copies(end, IBV_WR_RDMA_READ, AREA, key);
}

static bool invalidates(struct end *end)
{
	return run(end, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV,
					     .invalidate_rkey = end->mw->rkey});
}

enum ol_window_support ol_self_test_windows(const struct ol_hca_opened *hca, struct ol_mlx5 *mlx5)
{
	enum ol_window_support support = OL_WINDOWS_NONE;
	struct end end = {.hca = hca, .mlx5 = mlx5};

	if (open_end(&end, IBV_ACCESS_MW_BIND) && (end.mw = ibv_alloc_mw(end.pd, IBV_MW_TYPE_2)) &&
	    connect_to(&end, &end) && binds(&end) && invalidates(&end) && binds(&end))
		support = copies(&end, IBV_WR_SEND_WITH_INV, 8, end.mw->rkey) &&
					  end.invalidated == end.mw->rkey && binds(&end)
				  ? OL_WINDOWS_REMOTE
				  : OL_WINDOWS_LOCAL;
	close_end(&end);
	return support;
}

bool ol_self_test_paging(const struct ol_hca_opened *hca)
{
	struct end end = {.hca = hca};
	struct ibv_mr *paged = NULL;

	if (open_end(&end, 0)) {
		const uint64_t iova = ol_fresh_iova((uintptr_t)end.areas, sizeof(*end.areas));

		end.iova_shift = iova - (uintptr_t)end.areas;
		paged = ibv_reg_mr_iova2(end.pd, end.areas, sizeof(*end.areas), iova,
					 IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS |
						 IBV_ACCESS_ON_DEMAND);
	}
	const bool works = paged && connect_to(&end, &end) &&
			   copies(&end, IBV_WR_RDMA_WRITE, AREA, paged->rkey) &&
			   copies(&end, IBV_WR_RDMA_READ, AREA, paged->rkey);

	if (paged)
		ibv_dereg_mr(paged);
	close_end(&end);
	return works;
}

bool ol_self_test_ports(const struct ol_hca_opened *one, const struct ol_hca_opened *other)
{
	struct end ends[] = {{.hca = one}, {.hca = other}};
	/* An empty write needs no key. */
	const bool works = open_end(&ends[0], 0) && open_end(&ends[1], 0) &&
			   connect_to(&ends[0], &ends[1]) && connect_to(&ends[1], &ends[0]) &&
			   run(&ends[0], (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE});

	close_end(&ends[0]);
	close_end(&ends[1]);
	return works;
}

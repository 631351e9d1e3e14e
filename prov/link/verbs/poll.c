/* An iface's poller: it serves completions, through the driver or straight from an mlx5 queue. */
#include "link/verbs/iface.h"

OL_INLINE struct ol_verbs_iface *iface_of(struct ol_poller *poller)
{
	return ol_container_of(poller, struct ol_verbs_iface, poller);
}

OL_INLINE struct ol_verbs_channel *find_channel(const struct ol_verbs_iface *iface, uint64_t key)
{
	return ol_entry_of(ol_table_find(&iface->channels, key), struct ol_verbs_channel);
}

OL_INLINE struct ol_rc_channel *rc_channel_of(struct ol_verbs_channel *common)
{
	return ol_container_of(common, struct ol_rc_channel, common);
}

/* An empty message only asks whether this side lives. */
OL_INLINE void deliver(const struct ol_verbs_channel *common, const char *frame, size_t length)
{
	if (ol_likely(common && length))
		common->channel.deliver(common->channel.owner, frame, length);
}

static void deliver_invalidating(struct ol_verbs_channel *common, uint32_t key, const char *frame,
				 size_t length)
{
	if (common)
		ol_mw_note_invalidated(&rc_channel_of(common)->mws, key);
	deliver(common, frame, length);
}

/* A datagram follows the space for a global route header, whether or not it has one. */
static void deliver_datagram(struct ol_verbs_iface *iface, uint32_t token, const char *frame,
			     size_t length)
{
	if (length <= sizeof(struct ibv_grh))
		return;
	frame += sizeof(struct ibv_grh);
	length -= sizeof(struct ibv_grh);
	if (token)
		deliver(find_channel(iface, ol_ud_channel_key(token)), frame, length);
	else if (length <= OL_CM_MSG_MAX)
		iface->host->cm_msg_arrived(iface->host, &iface->ud.link, frame, length, NULL);
}

OL_INLINE int end_batch(struct ol_verbs_iface *iface, int count)
{
	if (ol_unlikely(iface->tx.owes))
		ol_verbs_tx_catch_up(&iface->tx);
	/* No wake-up will come for completions that are there already. */
	if (ol_unlikely(count == OL_POLL_BATCH))
		ol_progress_request(iface->host->progress, OL_URGENCY_PROMPT);
	return count;
}

static OL_NOINLINE int catch_up(struct ol_verbs_iface *iface)
{
	ol_verbs_tx_catch_up(&iface->tx);
	return 1;
}

/* The generic path. A receive that failed needs no report: its queue pair's event gives one. */

OL_INLINE void serve_send(const struct ibv_wc *completion)
{
	const uint64_t address_mask = (UINT64_C(1) << OL_SERIAL_SHIFT) - 1 - OL_ID_SEND;
	struct ol_sq *sq = (struct ol_sq *)(uintptr_t)(completion->wr_id & address_mask);
	const uint16_t serial = (uint16_t)(completion->wr_id >> OL_SERIAL_SHIFT);

	if (ol_likely(completion->status == IBV_WC_SUCCESS))
		ol_sq_complete(sq, serial, completion->opcode == IBV_WC_RDMA_READ);
	else
		ol_sq_complete_in_error(sq, serial, completion->status);
}

OL_INLINE void serve_message(struct ol_verbs_iface *iface, const struct ibv_wc *completion,
			     const char *frame)
{
	if (ol_likely(!(completion->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV))))
		deliver(find_channel(iface, completion->qp_num), frame, completion->byte_len);
	else if (completion->wc_flags & IBV_WC_WITH_INV)
		deliver_invalidating(find_channel(iface, completion->qp_num),
				     completion->invalidated_rkey, frame, completion->byte_len);
	else if (completion->qp_num == iface->ud_qpn)
		deliver_datagram(iface, completion->imm_data, frame, completion->byte_len);
}

static OL_NOINLINE int serve_polled(struct ol_verbs_iface *iface, int count)
{
	for (const struct ibv_wc *next = iface->polled; next < iface->polled + count; next++) {
		if (next->wr_id & OL_ID_SEND) {
			serve_send(next);
			continue;
		}
		struct ol_recv_wr *receive = (struct ol_recv_wr *)(uintptr_t)next->wr_id;

		if (ol_likely(next->status == IBV_WC_SUCCESS && next->opcode == IBV_WC_RECV))
			serve_message(iface, next, (const char *)(uintptr_t)receive->buffer.addr);
		ol_srq_recycle(&iface->srq, receive);
	}
	return end_batch(iface, count);
}

static int poll_driver(struct ol_poller *poller)
{
	struct ol_verbs_iface *iface = iface_of(poller);
	const int count = ibv_poll_cq(iface->completions, OL_POLL_BATCH, iface->polled);

	if (count > 0)
		return serve_polled(iface, count);
	if (ol_unlikely(count < 0))
		ol_verbs_iface_fail(iface, "its completion queue cannot be read");
	return iface->tx.owes ? catch_up(iface) : 0;
}

/* The direct path. The entries of a channel that has stopped find no owner, and need none. */

static void serve_sent(struct ol_verbs_iface *iface, const struct ol_mlx5_cqe *entry)
{
	struct ol_verbs_channel *common = find_channel(iface, ol_mlx5_qpn(entry));
	struct ol_sq *sq = ol_likely(common) ? &rc_channel_of(common)->sq : &iface->ud.sq;

	/* A broken queue gets back all that it holds when it is destroyed or reset. */
	if ((!common && ol_mlx5_qpn(entry) != iface->ud_qpn) || sq->broken)
		return;
	const uint16_t posted = (uint16_t)(ol_sq_outstanding(sq) -
					   (iface->tx.chained == sq ? iface->tx.chain_length : 0));
	const uint16_t serial =
		(uint16_t)(sq->finished + ol_mlx5_sq_advance(&sq->mlx5,
							     be16toh(entry->fields.wqe_counter),
							     posted));

	if (ol_likely(ol_mlx5_opcode(entry) == MLX5_CQE_REQ))
		ol_sq_complete(sq, serial, ol_mlx5_was_read(entry));
	else
		ol_sq_complete_in_error(sq, serial, ol_mlx5_status(&entry->fields));
}

OL_INLINE void serve_received(struct ol_verbs_iface *iface, const struct ol_mlx5_cqe *entry,
			      unsigned opcode)
{
	struct ol_recv_wr *receive =
		(struct ol_recv_wr *)(uintptr_t)ol_mlx5_srq_complete(&iface->srq.mlx5, entry);
	const char *frame = ol_mlx5_message(entry, (const char *)(uintptr_t)receive->buffer.addr);
	const uint32_t length = be32toh(entry->fields.byte_cnt);
	const uint32_t qpn = ol_mlx5_qpn(entry);

	if (opcode == MLX5_CQE_RESP_SEND)
		deliver(find_channel(iface, qpn), frame, length);
	else if (opcode == MLX5_CQE_RESP_SEND_INV)
		deliver_invalidating(find_channel(iface, qpn),
				     be32toh(entry->fields.imm_inval_pkey), frame, length);
	else if (opcode == MLX5_CQE_RESP_SEND_IMM && qpn == iface->ud_qpn)
		deliver_datagram(iface, entry->fields.imm_inval_pkey, frame, length);
	ol_srq_recycle(&iface->srq, receive);
}

static OL_NOINLINE int serve_entries(struct ol_verbs_iface *iface, const struct ol_mlx5_cqe *entry)
{
	int count = 0;

	do {
		const unsigned opcode = ol_mlx5_opcode(entry);

		if (ol_likely(opcode == MLX5_CQE_RESP_SEND))
			serve_received(iface, entry, MLX5_CQE_RESP_SEND);
		else if (opcode == MLX5_CQE_REQ || opcode == MLX5_CQE_REQ_ERR)
			serve_sent(iface, entry);
		else
			serve_received(iface, entry, opcode);
	} while (++count < OL_POLL_BATCH && (entry = ol_mlx5_cq_take(&iface->mlx5_cq)));
	ol_mlx5_cq_release(&iface->mlx5_cq);
	return end_batch(iface, count);
}

static int poll_directly(struct ol_poller *poller)
{
	struct ol_verbs_iface *iface = iface_of(poller);
	const struct ol_mlx5_cqe *entry = ol_mlx5_cq_take(&iface->mlx5_cq);

	if (entry)
		return serve_entries(iface, entry);
	return iface->tx.owes ? catch_up(iface) : 0;
}

void ol_verbs_iface_drain(struct ol_verbs_iface *iface)
{
	int left = iface->completions->cqe;

	while (left > 0 && iface->poller.poll(&iface->poller) == OL_POLL_BATCH)
		left -= OL_POLL_BATCH;
}

static void arm(struct ol_poller *poller, enum ol_arm level)
{
	struct ol_verbs_iface *iface = iface_of(poller);

	/* The completion of a send is never solicited. */
	if (iface->tx.rdma_count || iface->tx.awaited || !iface->srq.warns)
		level = OL_ARM_ALL;
	if (iface->armed[level] || iface->armed[OL_ARM_ALL])
		return;
	if (iface->device->mlx5)
		ol_mlx5_cq_arm(&iface->mlx5_cq, level == OL_ARM_URGENT);
	iface->armed[level] = iface->device->mlx5 ||
			      !ibv_req_notify_cq(iface->completions, level == OL_ARM_URGENT);
}

/*
 * The poller of a further rail. With no channel it gets only CM messages, and its descriptor
 * announces those, so it leaves the domain's pollers.
 */
static int poll_spare(struct ol_poller *poller)
{
	struct ol_verbs_iface *iface = iface_of(poller);
	int (*const poll)(struct ol_poller *) = iface->device->mlx5 ? poll_directly : poll_driver;
	int work = poll(poller);

	if (work || iface->channels.count)
		return work;
	arm(poller, OL_ARM_ALL);
	work = poll(poller);
	if (!work)
		ol_progress_remove_poller(poller);
	return work;
}

static bool park(struct ol_poller *poller)
{
	arm(poller, OL_ARM_ALL);
	return iface_of(poller)->armed[OL_ARM_ALL] && !iface_of(poller)->tx.rdma_count;
}

void ol_verbs_iface_wake(struct ol_verbs_iface *iface)
{
	ol_progress_add_poller(iface->host->progress, &iface->poller);
}

static void read_notices(struct ol_fd_handler *handler)
{
	struct ol_verbs_iface *iface = ol_container_of(handler, struct ol_verbs_iface, handler);
	struct ibv_cq *completions;
	void *context;

	if (ibv_get_cq_event(iface->channel, &completions, &context))
		return;
	ibv_ack_cq_events(completions, 1);
	iface->mlx5_cq.events++;
	memset(iface->armed, 0, sizeof(iface->armed));
	ol_verbs_iface_wake(iface);
}

void ol_verbs_iface_init_poller(struct ol_verbs_iface *iface)
{
	iface->handler = (struct ol_fd_handler){-1, read_notices};
	ol_poller_init(&iface->poller,
		       iface->device->rail   ? poll_spare
		       : iface->device->mlx5 ? poll_directly
					     : poll_driver,
		       arm);
	iface->poller.park = park;
}

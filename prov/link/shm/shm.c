/* The life of the shm link and its channels. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "link/shm/private.h"

_Static_assert(sizeof(struct ol_shm_conn_param) <= sizeof(((struct ol_conn_param *)0)->bytes),
	       "too long");

static bool drained(struct ol_channel *channel)
{
	/* The peer's mappings outlive this process. */
	return true;
}

static bool unconfirmed(struct ol_channel *base)
{
	const struct ol_shm_channel *channel = ol_shm_channel(base);

	return channel->tail - channel->message_end <
	       channel->tail - atomic_load(&channel->out->head);
}

static bool reaches(const struct ol_link *link, const struct ol_name *peer)
{
	return ol_container_of(link, struct ol_shm_link, base)->started_count < OL_SHM_PEERS;
}

static void destroy(struct ol_channel *base)
{
	struct ol_shm_channel *channel = ol_shm_channel(base);

	if (channel->peer_segment)
		munmap(channel->peer_segment, sizeof(*channel->peer_segment));
	ol_fd_close(&channel->ring_fd);
	channel->link->bit_taken[channel->inbox_bit] = false;
	ol_shm_release(channel);
}

static int create(struct ol_link *base, const struct ol_name *peer, struct ol_conn_param *param,
		  struct ol_conn_fds *fds, struct ol_channel **created)
{
	struct ol_shm_link *link = ol_shm_link(base);
	const bool *vacant = memchr(link->bit_taken, false, sizeof(link->bit_taken));

	if (!vacant)
		return ol_fail(FI_ENOSPC, "an endpoint can have %d peers over shm", OL_SHM_PEERS);
	struct ol_shm_channel *channel = malloc(sizeof(*channel));
	if (!channel)
		return ol_fail_system(ENOMEM, "connect to a peer");
	*channel = (struct ol_shm_channel){
		.base = {.reserve = ol_shm_reserve,
			 .commit = ol_shm_commit,
			 .drained = drained,
			 .unconfirmed = unconfirmed,
			 .frame_max = OL_SHM_FRAME_MAX,
			 .frame_best = OL_SHM_FRAME_MAX,
			 .gives = OL_RELIABLE | OL_NO_DUPLICATES | OL_ORDERED | OL_INTACT |
				  OL_PACED},
		.link = link,
		.inbox_bit = (uint16_t)(vacant - link->bit_taken),
		.peer = *peer,
	};
	link->bit_taken[channel->inbox_bit] = true;
	channel->ring_fd = ol_memfd_create("onload-ring", OL_SHM_RING_FILE_SIZE);
	if (channel->ring_fd >= 0)
		channel->out = ol_memfd_map(channel->ring_fd, OL_SHM_RING_FILE_SIZE);
	if (!channel->out) {
		const int error = channel->ring_fd < 0 ? channel->ring_fd : -FI_ENOMEM;

		destroy(&channel->base);
		return error;
	}
	const struct ol_shm_conn_param mine = {
		.inbox_bit = channel->inbox_bit,
		.listens = base->host->listens,
		.proof_address = (uintptr_t)&link->proof,
		.proof = link->proof,
	};
	memcpy(param->bytes, &mine, sizeof(mine));
	fds->fd[0] = link->segment_fd;
	fds->fd[1] = channel->ring_fd;
	*created = &channel->base;
	return 0;
}

static int join(struct ol_channel *base, const struct ol_conn_param *param,
		const struct ol_conn_fds *fds)
{
	struct ol_shm_channel *channel = ol_shm_channel(base);
	struct ol_shm_conn_param theirs;

	memcpy(&theirs, param->bytes, sizeof(theirs));
	if (!fds || fds->foreign || fds->fd[1] < 0 || theirs.inbox_bit >= OL_SHM_PEERS)
		return ol_fail(FI_EINVAL, "a peer's shm parameters are incomplete");
	channel->peer_inbox_bit = (uint16_t)theirs.inbox_bit;
	channel->peer_listens = theirs.listens;
	channel->peer_process = fds->sender;
	channel->peer_proof_address = theirs.proof_address;
	channel->peer_proof = theirs.proof;
	channel->peer_segment = ol_memfd_map(fds->fd[0], sizeof(*channel->peer_segment));
	if (channel->peer_segment)
		channel->in = ol_memfd_map(fds->fd[1], OL_SHM_RING_FILE_SIZE);
	return channel->in ? 0 : -FI_ENOMEM;
}

static int start(struct ol_channel *base)
{
	struct ol_shm_channel *channel = ol_shm_channel(base);
	struct ol_shm_link *link = channel->link;

	channel->started = true;
	link->started[channel->inbox_bit] = channel;
	link->started_count++;
	link->channel_limit = ol_max(link->channel_limit, channel->inbox_bit + 1);
	ol_progress_add_poller(link->base.host->progress, &link->poller);
	return 0;
}

static void confirmed(struct ol_channel *channel)
{
	ol_fd_close(&ol_shm_channel(channel)->ring_fd);
}

static void stop(struct ol_channel *base)
{
	struct ol_shm_channel *channel = ol_shm_channel(base);
	struct ol_shm_link *link = channel->link;

	if (!channel->started)
		return;
	ol_shm_split_close_all(channel);
	ol_shm_retire(channel);
	/* Before any completion hands a buffer back; pairs with ol_shm_cma_read. */
	atomic_store(&channel->out->withdrawn, 1);
	atomic_thread_fence(memory_order_seq_cst);
	ol_shm_retrieve_cells(channel);
	channel->started = false;
	link->started[channel->inbox_bit] = NULL;
	link->started_count--;
}

static void close_link(struct ol_link *base)
{
	struct ol_shm_link *link = ol_shm_link(base);

	ol_progress_remove_poller(&link->poller);
	ol_timer_cancel(&link->reclaim);
	for (struct ol_shm_channel *draining; (draining = link->draining_list);) {
		link->draining_list = draining->next_draining;
		ol_shm_release(draining);
	}
	ol_shm_socket_close(link);
	if (link->segment)
		munmap(link->segment, sizeof(*link->segment));
	ol_fd_close(&link->segment_fd);
	/* From here a peer that reads our memory finds that we have gone. */
	*(volatile uint64_t *)&link->proof = 0;
	free(link);
}

static const struct ol_link_ops ops = {
	.close = close_link,
	.send_cm_msg = ol_shm_send_cm_msg,
	.reaches = reaches,
	.create = create,
	.join = join,
	.start = start,
	.confirmed = confirmed,
	.stop = stop,
	.destroy = destroy,
	.alive = ol_shm_alive,
};

static const struct ol_cma_ops cma_ops = {
	.worthwhile_above = ol_shm_cma_worthwhile_above,
	.read = ol_shm_cma_read,
	.split_open = ol_shm_split_open,
	.split_claim = ol_shm_split_claim,
	.split_close = ol_shm_split_close,
	.split_write = ol_shm_cma_write,
};

int ol_shm_open(struct ol_link_host *host, struct ol_link **opened)
{
	struct ol_shm_link *link = calloc(1, sizeof(*link));

	if (!link)
		return ol_fail_system(ENOMEM, "open the shm link");
	link->base =
		(struct ol_link){.ops = &ops, .cma = &cma_ops, .host = host, .kind = OL_LINK_SHM};
	link->until_review = 1;
	link->proof = ol_random();
	link->segment_fd = link->alive_fd = link->reply_fd = -1;
	ol_poller_init(&link->poller, ol_shm_poll, ol_shm_arm);
	link->poller.park = ol_shm_park;
	ol_shm_cells_init(link);

	int result = ol_shm_socket_open(link);
	if (result >= 0)
		result = link->segment_fd = ol_memfd_create("onload-shm", sizeof(*link->segment));
	if (result >= 0)
		link->segment = ol_memfd_map(link->segment_fd, sizeof(*link->segment));
	if (!link->segment) {
		close_link(&link->base);
		return result < 0 ? result : -FI_ENOMEM;
	}
	host->name.flags |= OL_NAME_SHM;
	*opened = &link->base;
	return 0;
}

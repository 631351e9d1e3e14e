/* Mock links, which take the place of udp and shm when the program is linked. */
#include "link/shm/shm.h"
#include "link/udp/udp.h"
#include "tests/fuzz/endpoint.h"

#define FRAME_MAX 9000

struct channel {
	struct ol_channel base;
	void *frame; /* reserved, in a block of its own length */
	size_t length;
	bool shares_memory;
	struct ol_list copies;
	struct ol_mw mws[2 * POSTS_MAX];
	struct iovec granted[2 * POSTS_MAX]; /* empty once revoked */
	unsigned mw_count;
	char *splits[4]; /* by ticket, less one */
};

uint64_t links_regs;

static struct channel *channel_of(struct ol_channel *base)
{
	return ol_container_of(base, struct channel, base);
}

static void *reserve(struct ol_channel *base, size_t length)
{
	struct channel *channel = channel_of(base);

	assert(length <= base->frame_max);
	if (world.refusals & NO_ROOM)
		return NULL;
	free(channel->frame);
	channel->length = length;
	return channel->frame = calloc(1, ol_max(length, OL_ROOM_MIN));
}

static void commit(struct ol_channel *base, size_t length, unsigned flags)
{
	assert(length == channel_of(base)->length);
}

static bool drained(struct ol_channel *channel)
{
	return true;
}

static bool unconfirmed(struct ol_channel *channel)
{
	return world.refusals & NO_ROOM;
}

static int send_cm_msg(struct ol_link *link, const struct ol_name *to, const void *message,
		       size_t length, const struct ol_conn_fds *fds)
{
	assert(link->kind != OL_LINK_SHM || !fds || fds->fd[0] < 0 || to->lid != FOREIGN_MARK);
	if (world.refusals & NO_CONTACT)
		return world.refusals & NO_ROOM ? -FI_EAGAIN : -FI_ECONNREFUSED;
	return 0;
}

static bool reaches(const struct ol_link *link, const struct ol_name *peer)
{
	return !peer->mtu;
}

static int create(struct ol_link *link, const struct ol_name *peer, struct ol_conn_param *param,
		  struct ol_conn_fds *fds, struct ol_channel **made)
{
	if (world.refusals & NO_CHANNEL)
		return -FI_ENOMEM;
	struct channel *channel = calloc(1, sizeof(*channel));

	assert(channel);
	channel->base = (struct ol_channel){
		.reserve = reserve,
		.commit = commit,
		.drained = drained,
		.unconfirmed = unconfirmed,
		.frame_max = FRAME_MAX,
		.frame_best = FRAME_MAX,
		.gives = world.traits & UNORDERED ? OL_IN_ORDER & ~OL_ORDERED : OL_IN_ORDER,
	};
	channel->shares_memory = link->kind == OL_LINK_SHM;
	if (channel->shares_memory)
		fds->fd[0] = INT32_MAX;
	ol_list_init(&channel->copies);
	*made = &channel->base;
	return 0;
}

static int join(struct ol_channel *channel, const struct ol_conn_param *param,
		const struct ol_conn_fds *fds)
{
	if (channel_of(channel)->shares_memory && (fds->foreign || !fds->sender))
		return -FI_EINVAL;
	return param->bytes[0] ? -FI_EINVAL : 0;
}

static int start(struct ol_channel *channel)
{
	return world.refusals & NO_START ? -FI_ENOMEM : 0;
}

static void destroy(struct ol_channel *base)
{
	struct channel *channel = channel_of(base);

	for (unsigned i = 0; i < channel->mw_count; i++)
		read_all(channel->granted[i].iov_base, channel->granted[i].iov_len);
	free(channel->frame);
	free(channel);
}

static int cma_read(struct ol_channel *channel, void *local, uint64_t remote, size_t length)
{
	static const int results[] = {0, -FI_EACCES, -FI_EFAULT, -FI_ECONNRESET};

	memset(local, 1, length);
	return results[remote >> 62];
}

static uint32_t split_open(struct ol_channel *base, void *local, uint32_t pieces)
{
	struct channel *channel = channel_of(base);

	for (uint32_t i = 0; i < ol_count_of(channel->splits); i++) {
		if (!channel->splits[i]) {
			channel->splits[i] = local;
			return i + 1;
		}
	}
	return 0;
}

static enum ol_piece_state split_claim(struct ol_channel *channel, uint32_t split_id,
				       uint32_t piece)
{
	if (world.refusals & NO_COPIES)
		return OL_PIECE_CLAIMED;
	return world.refusals & NO_REGS ? OL_PIECE_WRITTEN : OL_PIECE_OURS;
}

/* Until now the peer may write the buffer. */
static bool split_close(struct ol_channel *base, uint32_t split_id)
{
	char **buffer = &channel_of(base)->splits[split_id - 1];

	if (*buffer)
		**buffer = 1;
	*buffer = NULL;
	return true;
}

static bool cma_write(struct ol_channel *channel, uint32_t split_id, uint32_t piece,
		      uint64_t offset, const void *local, size_t length)
{
	read_all(local, length);
	return split_id % 2;
}

static void stop(struct ol_channel *base)
{
	for (uint32_t split_id = 1; split_id <= ol_count_of(channel_of(base)->splits); split_id++)
		split_close(base, split_id);
}

static int rdma(struct ol_channel *channel, struct ol_rdma_req *request)
{
	if (world.refusals & NO_COPIES)
		return -FI_EAGAIN;
	assert(request->length);
	ol_list_append(&channel_of(channel)->copies, &request->node);
	return 0;
}

void links_end_copy(int error)
{
	const struct ol_peer *peer = world_peer(strangers);
	struct channel *channel = peer && peer->conn.channel ? channel_of(peer->conn.bottom) : NULL;

	if (!channel || ol_list_empty(&channel->copies))
		return;
	struct ol_rdma_req *request = ol_list_first(&channel->copies, struct ol_rdma_req, node);

	ol_list_unlink(&request->node);
	read_all(request->local, request->length);
	/* As on a queue pair, an error breaks the channel. */
	if (error) {
		world.refusals |= NO_COPIES;
		ol_conn_fail(&world_peer(strangers)->conn, error, "a copy has failed");
	}
	request->done(request, error);
}

static struct ol_reg *make_reg(struct ol_link *link, const void *memory, size_t length,
			       unsigned access)
{
	if (world.refusals & NO_REGS)
		return NULL;
	read_all(memory, length);
	struct ol_reg *reg = calloc(1, sizeof(*reg));

	assert(reg);
	reg->needs_mw = length % 3;
	links_regs++;
	return reg;
}

static struct ol_reg *find_reg(struct ol_link *link, const void *memory, size_t length,
			       unsigned access)
{
	return length % 2 ? NULL : make_reg(link, memory, length, access);
}

static void drop_reg(struct ol_link *link, struct ol_reg *reg)
{
	links_regs--;
	free(reg);
}

static int mw(struct ol_channel *base, const struct ol_reg *reg, struct iovec memory,
	      unsigned access, struct ol_mw **made)
{
	struct channel *channel = channel_of(base);

	if (world.refusals & (NO_COPIES | NO_REGS))
		return world.refusals & NO_REGS ? -FI_ENOMEM : -FI_EAGAIN;
	*made = &channel->mws[channel->mw_count++];
	(*made)->key = channel->mw_count;
	channel->granted[channel->mw_count - 1] = memory;
	return 0;
}

/* Until the notice the peer may use the memory, which is what ending this copy does. */
static int invalidate(struct ol_channel *base, struct ol_mw *given, struct ol_rdma_req *notice)
{
	struct iovec *memory = &channel_of(base)->granted[given->key - 1];

	notice->local = memory->iov_base;
	notice->length = memory->iov_len;
	const int error = rdma(base, notice);

	if (!error)
		memory->iov_len = 0;
	return error;
}

static void invalidate_remote(struct ol_channel *channel, uint32_t key)
{
}

static bool alive(struct ol_channel *channel)
{
	return !(world.refusals & NO_CONTACT);
}

static void close_link(struct ol_link *link)
{
}

static const struct ol_rdma_ops rdma_ops = {
	.post = rdma,
	.permit = start,
	.find_reg = find_reg,
	.make_reg = make_reg,
	.drop_reg = drop_reg,
	.bind_mw = mw,
	.invalidate_mw = invalidate,
	.invalidate_remote_mw = invalidate_remote,
};
static size_t cma_worthwhile_above(struct ol_channel *channel, bool exchange)
{
	return 16 * OL_KIB;
}

static const struct ol_cma_ops cma_ops = {cma_worthwhile_above, cma_read,    split_open,
					  split_claim,		split_close, cma_write};

static struct ol_link *open_link(struct ol_link_host *host, enum ol_link_kind kind)
{
	static struct ol_link links[OL_LINK_KINDS];
	static struct ol_link_ops ops;

	ops = (struct ol_link_ops){.close = close_link,
				   .send_cm_msg = send_cm_msg,
				   .reaches = reaches,
				   .create = create,
				   .join = join,
				   .start = start,
				   .stop = stop,
				   .alive = alive,
				   .destroy = destroy};
	links[kind] = (struct ol_link){.ops = &ops,
				       .rdma = world.traits & COPIES ? &rdma_ops : NULL,
				       .cma = (world.traits & (COPIES | READS)) == READS ? &cma_ops
											 : NULL,
				       .host = host,
				       .kind = kind,
				       .rdma_max = 20000,
				       .staged_max = 100};
	return &links[kind];
}

int ol_udp_open(struct ol_link_host *host, union ol_sockaddr *address, unsigned rail,
		struct ol_link **link)
{
	*link = open_link(host, OL_LINK_UDP);
	return 0;
}

int ol_shm_open(struct ol_link_host *host, struct ol_link **opened)
{
	*opened = open_link(host, OL_LINK_SHM);
	return 0;
}

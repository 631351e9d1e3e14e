/*
 * Reliable queue pairs. A request is run when the way out works, and completed when the way back
 * does too, so a cut in one direction leaves requests that were run and are never acknowledged.
 */
#include <stdlib.h>

#include "tests/sim/network.h"

#define RETRY_TIME (940 * OL_MS)
#define STEP_TIME (5 * OL_US)

/* A registration, or a window. */
struct key {
	struct ol_list node;
	struct ol_reg reg;
	struct ol_mw mw;
	const struct port *port;
	const struct channel *channel; /* that a window belongs to */
	struct iovec memory;
	bool open; /* to peers */
};

struct request {
	struct ol_list node;
	struct packet *packet; /* of a send, until it is run */
	struct ol_rdma_req *rdma;
	struct key *window; /* to invalidate */
	void *staged;
	unsigned flags;
	bool is_probe;
	bool ran;
	bool answered;
	bool refused;
};

static struct ol_list keys = {&keys, &keys};
static uint32_t last_key;

static struct channel *channel_of(struct ol_channel *base)
{
	return ol_container_of(base, struct channel, base);
}

static struct request *request_of(struct ol_list *node)
{
	return ol_container_of(node, struct request, node);
}

static struct key *key_of(struct ol_list *node)
{
	return ol_container_of(node, struct key, node);
}

static struct key *add_key(const struct port *port, struct iovec memory, bool open)
{
	struct key *key = malloc(sizeof(*key));

	assert_non_null(key);
	*key = (struct key){.port = port, .memory = memory, .open = open};
	key->reg.remote_key = key->mw.key = ++last_key;
	ol_list_append(&keys, &key->node);
	return key;
}

static void drop_key(struct key *key)
{
	ol_list_unlink(&key->node);
	free(key);
}

void adapter_forget_keys(void)
{
	ol_list_init(&keys);
}

unsigned adapter_key_count(void)
{
	unsigned count = 0;

	ol_list_for_each(node, &keys)
		count++;
	return count;
}

bool adapter_exposes(const void *memory, size_t length)
{
	ol_list_for_each(node, &keys)
		if ((uintptr_t)key_of(node)->memory.iov_base - (uintptr_t)memory < length)
			return true;
	return false;
}

/* A key that is used on another rail or queue pair than its own is the provider's mistake. */
static bool permits(const struct channel *target, const struct ol_rdma_req *rdma)
{
	ol_list_for_each(node, &keys) {
		const struct key *key = key_of(node);
		const uint64_t offset = rdma->remote_address - (uintptr_t)key->memory.iov_base;

		if (key->reg.remote_key != rdma->remote_key)
			continue;
		assert_true(key->open && key->port == target->port &&
			    (!key->channel || key->channel == target));
		return offset <= key->memory.iov_len &&
		       rdma->length <= key->memory.iov_len - offset;
	}
	assert_null("a key that has ended");
	return false;
}

static struct request *append(struct channel *channel)
{
	struct request *request = calloc(1, sizeof(*request));

	assert_non_null(request);
	if (ol_list_empty(&channel->requests))
		channel->failing_at = network.now + RETRY_TIME;
	ol_list_append(&channel->requests, &request->node);
	return request;
}

static void release(struct request *request)
{
	ol_list_unlink(&request->node);
	free(request->packet);
	free(request->staged);
	free(request);
}

static void run(struct request *request, struct channel *target)
{
	const struct ol_rdma_req *rdma = request->rdma;

	request->ran = true;
	network.events++;
	if (request->packet) {
		request->packet->due = network.now;
		ol_list_append(&target->port->inbox, &request->packet->node);
		request->packet = NULL;
	} else if (rdma && !request->window && !permits(target, rdma)) {
		request->refused = target->broken = true;
	} else if (rdma && !request->window && (rdma->flags & OL_RDMA_WRITE)) {
		memcpy((void *)rdma->remote_address,
		       request->staged ? request->staged : rdma->local, rdma->length);
	} else if (rdma && !request->window) {
		request->staged = malloc(rdma->length);
		assert_non_null(request->staged);
		memcpy(request->staged, (void *)rdma->remote_address, rdma->length);
	}
}

uint64_t adapter_run(struct channel *channel)
{
	if (channel->broken || ol_list_empty(&channel->requests))
		return channel->broken && !channel->told && channel->started && !channel->stopped
			       ? network.now
			       : OL_NEVER;
	struct port *port = port_numbered(channel->remote_number);
	struct channel *target = port ? channel_on(port, channel->remote_token) : NULL;
	const bool out = target && target->remote_token == channel->token &&
			 network_carries(channel->port, port);

	/* One request moves on in each step, so that a fault can fall between any two. */
	ol_list_for_each(node, &channel->requests) {
		struct request *request = request_of(node);

		if (request->ran && !request->answered && out &&
		    network_carries(port, channel->port) && (!target->broken || request->refused)) {
			request->answered = true;
			channel->broken = request->refused;
			channel->failing_at = network.now + RETRY_TIME;
			network.events++;
			return network.now + STEP_TIME;
		}
		if (!request->ran && out && !target->broken) {
			run(request, target);
			return network.now + STEP_TIME;
		}
	}
	channel->broken = network.now >= channel->failing_at;
	return channel->broken ? network.now : channel->failing_at;
}

static void complete(struct request *request)
{
	struct ol_rdma_req *rdma = request->rdma;

	if (request->window)
		drop_key(request->window);
	else if (rdma && !(rdma->flags & OL_RDMA_WRITE))
		memcpy(rdma->local, request->staged, rdma->length);
	release(request);
	if (rdma)
		rdma->done(rdma, 0);
}

int adapter_poll(struct channel *channel)
{
	int work = 0;

	if (channel->stopped || channel->told || !channel->started)
		return 0;
	for (; !ol_list_empty(&channel->requests); work++) {
		/* The analyzer misses that unlinking moves the head. */
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc) */
		struct request *request = request_of(channel->requests.next);

		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc) */
		if (!request->answered || request->refused)
			break;
		complete(request);
	}
	if (!channel->broken)
		return work;
	channel->told = true;
	/*
	 * An error that comes as a completion ends the requests too, and one that is an event does
	 * not.
	 */
	if (draw(2)) {
		ol_list_for_each(node, &channel->requests) {
			/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc) */
			struct ol_rdma_req *rdma = request_of(node)->rdma;

			if (rdma)
				rdma->done(rdma,
					   request_of(node)->refused ? FI_EACCES : FI_ETIMEDOUT);
		}
	}
	channel->base.fail(channel->base.owner, FI_ETIMEDOUT, "the queue pair failed");
	return 1;
}

static void commit(struct ol_channel *base, size_t length, unsigned flags)
{
	struct channel *channel = channel_of(base);
	struct request *request = append(channel);

	request->packet = channel->reserved;
	request->flags = flags;
	channel->reserved = NULL;
}

static bool drained(struct ol_channel *base)
{
	ol_list_for_each(node, &channel_of(base)->requests)
		if (!request_of(node)->is_probe)
			return false;
	return true;
}

static bool unconfirmed(struct ol_channel *base)
{
	ol_list_for_each(node, &channel_of(base)->requests)
		if (request_of(node)->flags & OL_FRAME_MESSAGE)
			return true;
	return false;
}

void adapter_open_channel(struct channel *channel)
{
	channel->base.commit = commit;
	channel->base.drained = drained;
	channel->base.unconfirmed = unconfirmed;
	channel->base.frame_max = channel->base.frame_best = 8448;
	channel->base.gives = OL_RELIABLE | OL_NO_DUPLICATES | OL_ORDERED | OL_INTACT;
}

void adapter_close_channel(struct channel *channel)
{
	ol_list_for_each_safe(node, &channel->requests)
		release(request_of(node));
	ol_list_for_each_safe(node, &keys)
		if (key_of(node)->channel == channel)
			drop_key(key_of(node));
}

bool adapter_alive(struct ol_channel *base)
{
	if (ol_list_empty(&channel_of(base)->requests))
		append(channel_of(base))->is_probe = true;
	return !channel_of(base)->broken;
}

static int post(struct ol_channel *base, struct ol_rdma_req *rdma)
{
	if (channel_of(base)->broken)
		return -FI_EAGAIN;
	struct request *request = append(channel_of(base));

	request->rdma = rdma;
	if (rdma->reg) {
		assert_ptr_equal(ol_container_of(rdma->reg, struct key, reg)->port,
				 channel_of(base)->port);
	} else if (rdma->flags & OL_RDMA_WRITE) {
		request->staged = malloc(rdma->length);
		assert_non_null(request->staged);
		memcpy(request->staged, rdma->local, rdma->length);
	}
	return 0;
}

/* Some registrations have windows, some are for one transfer, and some cannot be made. */
static struct ol_reg *make_reg(struct ol_link *link, const void *memory, size_t length,
			       unsigned access)
{
	const bool of_region = access & OL_REG_OWNED;
	const bool needs_mw = !of_region && draw(2);

	if (!of_region && !draw(16))
		return NULL;
	struct key *key = add_key(ol_container_of(link, struct port, rc),
				  (struct iovec){(void *)memory, length}, !needs_mw);

	key->reg.iova = (uintptr_t)memory;
	key->reg.needs_mw = needs_mw;
	key->reg.exclusive = !needs_mw;
	return &key->reg;
}

static struct ol_reg *find_reg(struct ol_link *link, const void *memory, size_t length,
			       unsigned access)
{
	return draw(2) ? NULL : make_reg(link, memory, length, access);
}

static void drop_reg(struct ol_link *link, struct ol_reg *reg)
{
	struct key *key = ol_container_of(reg, struct key, reg);

	assert_ptr_equal(&key->port->rc, link);
	drop_key(key);
}

static int bind_mw(struct ol_channel *base, const struct ol_reg *reg, struct iovec memory,
		   unsigned access, struct ol_mw **mw)
{
	if (channel_of(base)->broken)
		return -FI_EAGAIN;
	struct key *key = add_key(channel_of(base)->port, memory, true);

	key->channel = channel_of(base);
	*mw = &key->mw;
	return 0;
}

static int invalidate_mw(struct ol_channel *base, struct ol_mw *mw, struct ol_rdma_req *notice)
{
	if (channel_of(base)->broken)
		return -FI_EAGAIN;
	struct request *request = append(channel_of(base));

	request->rdma = notice;
	request->window = ol_container_of(mw, struct key, mw);
	return 0;
}

const struct ol_rdma_ops adapter_rdma_ops = {
	.post = post,
	.find_reg = find_reg,
	.make_reg = make_reg,
	.drop_reg = drop_reg,
	.bind_mw = bind_mw,
	.invalidate_mw = invalidate_mw,
};

#include "tests/sim/job.h"

#include <rdma/fi_domain.h>
#include <stdlib.h>

#include "proto/msg/message.h"
#include "proto/msg/post_receive.h"
#include "proto/open.h"
#include "proto/post.h"
#include "proto/rma/short.h"

#define POSTS_MAX 256
#define REGION_BYTES (16 * OL_MIB)
#define COUNTERS 2000 /* the first words of a region; several pieces of an atomic */
#define POISON 0xee
#define LATE_RECEIVE (30 * OL_MS)

/* A node's regions all have the same memory. */
enum {
	NATIVE,
	PLAIN,
	COUNTED,
	REGIONS
};

struct post {
	enum action action;
	size_t length;
	uint64_t label;	 /* of its pattern; of a fetch, the value that it must get */
	uint8_t *buffer; /* freed at its completion */
	uint8_t *target;
	uint64_t post_at; /* of a receive that is yet to be posted */
	bool receives;
};

static struct node {
	struct ol_proto_domain domain;
	struct ol_proto_ep ep;
	struct ol_av_table av_table;
	struct ol_receive_queue queue;
	struct ol_rx rx;
	struct ol_tx tx;
	struct ol_cq cq;
	struct ol_region regions[REGIONS];
	struct ol_counter counter; /* of the COUNTED region */
	uint64_t counted_writes;   /* that the other node has posted */
	size_t used;
	uint64_t fetches; /* that the other node has posted, of the first counter */
	uint64_t adds[COUNTERS];
	struct post posts[POSTS_MAX];
	unsigned post_count;
} nodes[NODES];

static _Alignas(8) uint8_t memories[NODES][REGION_BYTES];
static uint8_t patterns[LENGTH_MAX + 4096];
static uint64_t last_label;
static unsigned open_posts;

static const uint8_t *pattern(uint64_t label)
{
	return patterns + label % 4096;
}

static void enter(struct node *node)
{
	ol_baton_take(&node->domain.progress.baton);
}

static void leave(struct node *node)
{
	ol_baton_give(&node->domain.progress.baton);
}

static void open_node(unsigned number, const enum ol_link_kind *links, unsigned link_count)
{
	struct node *node = &nodes[number];
	struct ol_settings settings = {.link_count = link_count,
				       .links_given = true,
				       .service_level = (int)number,
				       .peer_timeout = 900 * OL_SECOND,
				       .unexpected_bytes = draw(4) ? 64 * OL_MIB : 64 * OL_KIB,
				       .unexpected_count = 1000};
	struct ol_pipeline_config config;
	struct ol_reason reason;

	memcpy(settings.links, links, link_count * sizeof(*links));
	*node = (struct node){.rx = {.queue = &node->queue, .ep = &node->ep, .cq = &node->cq},
			      .tx.cq = &node->cq,
			      .used = sizeof(node->adds)};
	memset(memories[number], 0, node->used);
	assert_int_equal(ol_proto_domain_open(&node->domain, &settings, true), 0);
	node->domain.provider_keys = node->domain.virtual_addresses = true;
	for (unsigned i = 0; i < REGIONS; i++) {
		node->regions[i] = (struct ol_region){.memory = (char *)memories[number],
						      .length = REGION_BYTES,
						      .access = FI_REMOTE_READ | FI_REMOTE_WRITE,
						      .counted = i != NATIVE};
		assert_int_equal(ol_region_open(&node->domain, &node->regions[i]), 0);
	}
	enter(node);
	ol_counter_init(&node->counter, &node->domain.progress);
	node->regions[COUNTED].counter = &node->counter;
	ol_receive_queue_init(&node->queue, &node->domain);
	assert_int_equal(
		ol_cq_init(&node->cq, &node->domain.progress) ||
			ol_pipeline_config_make(&config, "", OL_IN_ORDER, OL_IN_ORDER, &reason) ||
			ol_ep_open(&node->ep, &node->domain,
				   &(struct ol_ep_options){.address.any.sa_family = AF_INET}) ||
			ol_ep_start(&node->ep, &node->av_table, &config, false),
		0);
	/* The simulation polls both nodes all the time, as their engines would. */
	node->ep.host.name.flags &= ~OL_NAME_CALLER;
	node->ep.contexts[0] = &node->rx;
	node->ep.closes_abruptly = true;
	ol_list_append(&node->ep.transmitters, &node->tx.node);
	leave(node);
}

void job_open(const enum ol_link_kind *links, unsigned link_count)
{
	for (size_t i = patterns[1] ? sizeof(patterns) : 0; i < sizeof(patterns); i++)
		patterns[i] = (uint8_t)((i * 0x9e3779b97f4a7c15 >> 56) + i / 4099);
	open_posts = 0;
	for (unsigned i = 0; i < NODES; i++)
		open_node(i, links, link_count);
	for (unsigned i = 0; i < NODES; i++) {
		const struct ol_name name =
			ol_name_with_secret(&nodes[!i].ep.host.name, &nodes[!i].ep.secret);
		fi_addr_t address;

		assert_int_equal(ol_av_table_insert(&nodes[i].av_table, &name, &address), 0);
	}
}

static void assert_poisoned(const uint8_t *memory, size_t length)
{
	assert_true(*memory == POISON && !memcmp(memory, memory + 1, length - 1));
}

void job_close(void)
{
	for (struct node *node = nodes; node < nodes + NODES; node++) {
		node->adds[0] = node->fetches;
		assert_memory_equal(memories[node - nodes], node->adds, sizeof(node->adds));
		for (const struct post *post = node->posts; post < node->posts + node->post_count;
		     post++)
			if (post->target)
				assert_poisoned(post->target, post->length);
		for (unsigned i = 0; i < REGIONS; i++)
			ol_region_close(&node->domain, &node->regions[i]);
		enter(node);
		assert_int_equal(node->ep.stats->peer_failures, 0);
		ol_ep_close(&node->ep);
		assert_int_equal(node->domain.op_count, 0);
		assert_int_equal(node->counter.value, node->counted_writes);
		ol_proto_domain_forget_counter(&node->domain, &node->counter);
		ol_waitlist_destroy(&node->counter.waitlist);
		ol_cq_destroy(&node->cq);
		ol_receive_queue_destroy(&node->queue);
		ol_av_table_destroy(&node->av_table);
		leave(node);
		ol_proto_domain_close(&node->domain);
	}
}

struct ol_proto_ep *job_ep(unsigned node)
{
	return &nodes[node].ep;
}

struct ol_peer *job_peer(unsigned node)
{
	return ol_peer_find(&nodes[node].ep, nodes[!node].ep.host.name.incarnation);
}

static struct post *add_post(struct node *node, enum action action, size_t length)
{
	struct post *post = &node->posts[node->post_count++];

	assert_in_range(node->post_count, 1, POSTS_MAX);
	*post = (struct post){
		.action = action, .length = length, .label = last_label, .buffer = malloc(length)};
	assert_non_null(post->buffer);
	open_posts++;
	return post;
}

static struct ol_request request_for(struct node *node, struct post *post, uint64_t kind)
{
	struct ol_request request = {.kind = kind,
				     .flags = FI_COMPLETION,
				     .context = post,
				     .sender = &node->tx,
				     .cq = &node->cq,
				     .datatype = FI_UINT64,
				     .operation = FI_SUM};
	const size_t front = kind & FI_ATOMIC || draw(4) ? post->length : post->length / 3;

	ol_vector_set(&request.local, post->buffer, front);
	ol_vector_add(&request.local, post->buffer + front, post->length - front);
	return request;
}

static void complete(struct post *post, const struct ol_cqe *cqe)
{
	assert_non_null(post);
	assert_non_null(post->buffer);
	assert_int_equal(cqe->error, post->action == WRITE_REFUSED ? FI_EACCES : 0);
	assert_false(adapter_exposes(post->buffer, post->length));
	if (cqe->error)
		free(cqe->err_data);
	if (post->receives)
		assert_int_equal(cqe->entry.len, post->length);
	if (post->action == FETCH_ADD)
		assert_memory_equal(post->buffer, &post->label, sizeof(post->label));
	if (post->receives || post->action == READ || post->action == READ_BY_TARGET)
		assert_true(!memcmp(post->buffer, pattern(post->label), post->length));
	if (post->target) {
		assert_true(!memcmp(post->target, pattern(post->label), post->length));
		memset(post->target, POISON, post->length);
	}
	memset(post->buffer, POISON, post->length);
	free(post->buffer);
	post->buffer = NULL;
	open_posts--;
}

/* As the API does: by a short path where there is one. False if it must take the general path. */
static bool post_short(struct node *node, struct post *post, const struct ol_request *request)
{
	struct ol_peer *peer = ol_peer_cached(&node->ep, 0);
	const struct ol_range range = request->ranges[0];
	struct ol_op *op = NULL;

	if (!peer || post->length > OL_SHORT_ACCESS_MAX || post->action == SEND_ANSWERED ||
	    (request->kind & FI_ATOMIC))
		return false;
	if (request->kind & FI_SEND) {
		if (!ol_message_send_short(peer, 0, OL_WIRE_TAGGED, 0, 0, post->buffer,
					   post->length, 0))
			return false;
		complete(post, &(struct ol_cqe){0});
		return true;
	}
	const unsigned flags = request->kind & FI_WRITE ? OL_RDMA_WRITE | OL_RDMA_VISIBLE : 0;

	if (ol_range_is_native(peer, range))
		op = ol_short_rdma(peer, post->buffer, range, range.address,
				   (uint32_t)(range.key >> 32), flags);
	else if (peer->conn.asks_rkeys)
		op = ol_short_by_rkey(peer, post->buffer, range, flags, 0);
	else if (request->kind & FI_WRITE)
		op = ol_short_write(peer, post->buffer, range, 0);
	if (!op)
		return false;
	memcpy(&op->request, request, offsetof(struct ol_request, receive_context));
	/* As after an inject. */
	memset(post->buffer, POISON, post->length);
	return true;
}

static struct ol_request describe_message(struct node *node, struct node *other, struct post *post)
{
	struct post *receive = add_post(other, post->action, post->length);
	struct ol_request request = request_for(node, post, FI_SEND | FI_TAGGED);

	receive->receives = true;
	receive->post_at = network.now + (post->action == SEND_EARLY ? LATE_RECEIVE : 0);
	request.flags |= post->action == SEND_ANSWERED ? FI_DELIVERY_COMPLETE : 0;
	return request;
}

static struct ol_request describe_rma(struct node *node, struct node *other, struct post *post)
{
	const bool reads = post->action == READ || post->action == READ_BY_TARGET;
	const bool by_target = post->action == WRITE_BY_TARGET || post->action == READ_BY_TARGET;
	uint8_t *memory = memories[other - nodes];
	struct ol_request request = request_for(node, post, FI_RMA | (reads ? FI_READ : FI_WRITE));

	request.range_count = 1;
	request.ranges[0] = (struct ol_range){(uintptr_t)memory + REGION_BYTES + 1, post->length,
					      other->regions[post->action == WRITE_COUNTED ? COUNTED
							     : by_target		   ? PLAIN
											   : NATIVE]
						      .key};
	if (post->action == WRITE_REFUSED)
		return request;
	other->counted_writes += post->action == WRITE_COUNTED;
	post->target = memory + other->used;
	other->used += post->length;
	assert_in_range(other->used, 0, REGION_BYTES);
	request.ranges[0].address = (uintptr_t)post->target;
	if (reads)
		memcpy(post->target, pattern(post->label), post->length);
	memset(reads ? post->buffer : post->target, 0, post->length);
	return request;
}

/* A fetch adds to the first counter, and any other atomic to those after it. */
static struct ol_request describe_atomic(struct node *node, struct node *other, struct post *post)
{
	static const uint64_t one = 1;
	const bool fetches = post->action == FETCH_ADD;
	struct ol_request request =
		request_for(node, post, FI_ATOMIC | (fetches ? FI_READ : FI_WRITE));

	request.range_count = 1;
	request.ranges[0] =
		(struct ol_range){(uintptr_t)memories[other - nodes] + (fetches ? 0 : sizeof(one)),
				  post->length, other->regions[NATIVE].key};
	if (fetches) {
		post->label = other->fetches++;
		request.result = request.local;
		ol_vector_set(&request.local, &one, sizeof(one));
	}
	for (size_t i = 0; !fetches && i < post->length / sizeof(one); i++) {
		memcpy(post->buffer + i * sizeof(one), &one, sizeof(one));
		other->adds[i + 1]++;
	}
	return request;
}

void job_post(unsigned number, enum action action, size_t length)
{
	struct node *node = &nodes[number];
	struct node *other = &nodes[!number];

	if (action == FETCH_ADD || action == ADD)
		length = action == ADD ? ol_min(length / 8, COUNTERS - 1) * 8 : 8;
	last_label++;
	struct post *post = add_post(node, action, length);

	memcpy(post->buffer, pattern(post->label), length);
	const struct ol_request request =
		action <= SEND_ANSWERED		       ? describe_message(node, other, post)
		: action == FETCH_ADD || action == ADD ? describe_atomic(node, other, post)
						       : describe_rma(node, other, post);

	enter(node);
	if (!post_short(node, post, &request))
		assert_int_equal(ol_ep_post(&node->ep, &request), 0);
	leave(node);
}

/* In their order, since all match any message. Returns when the next is due. */
static uint64_t post_receives(struct node *node)
{
	for (struct post *post = node->posts; post < node->posts + node->post_count; post++) {
		if (!post->post_at)
			continue;
		if (post->post_at > network.now)
			return post->post_at;
		const struct ol_request request = request_for(node, post, FI_RECV | FI_TAGGED);

		post->post_at = 0;
		assert_int_equal(ol_receive_post(&node->rx, &request, OL_ANY_SOURCE), 0);
	}
	return OL_NEVER;
}

/* As if the other node's counted region were in much use. */
static void ask_for_rkey(struct node *node, const struct node *other)
{
	struct ol_peer *peer = ol_peer_cached(&node->ep, 0);

	for (int i = 0; i < 8 && open_posts && peer && peer->conn.state == OL_CONN_READY; i++)
		ol_range_by_rkey(peer, &(struct ol_range){.key = other->regions[COUNTED].key},
				 true);
}

static void assert_counted_after_data(const struct node *origin, const struct node *target)
{
	uint64_t arrived = 0;

	for (const struct post *post = origin->posts; post < origin->posts + origin->post_count;
	     post++)
		arrived += post->action == WRITE_COUNTED &&
			   (!post->buffer ||
			    !memcmp(post->target, pattern(post->label), post->length));
	assert_true(target->counter.value <= arrived);
}

void job_step(uint64_t limit)
{
	uint64_t next = limit;

	for (struct node *node = nodes; node < nodes + NODES; node++) {
		struct ol_progress *progress = &node->domain.progress;
		const struct node *other = &nodes[node == nodes];
		const uint64_t count = node->counter.value;

		enter(node);
		ask_for_rkey(node, other);
		next = ol_min(next, post_receives(node));
		if (ol_timers_run(&progress->timers, network.now) + ol_progress_pass(progress))
			next = network.now;
		for (const struct ol_cqe *cqe; (cqe = ol_cq_first(&node->cq)); ol_cq_pop(&node->cq))
			complete(cqe->entry.op_context, cqe);
		next = ol_min(next, progress->timers.next);
		leave(node);
		if (node->counter.value != count)
			assert_counted_after_data(other, node);
	}
	for (struct node *node = nodes; node < nodes + NODES; node++)
		enter(node);
	next = ol_min(next, network_step());
	for (struct node *node = nodes; node < nodes + NODES; node++) {
		if (!ol_list_empty(&node->domain.progress.work_items))
			next = network.now;
		leave(node);
	}
	network.now = ol_max(next, network.now + OL_US);
}

bool job_is_done(void)
{
	return !open_posts && nodes[0].counter.value >= nodes[0].counted_writes &&
	       nodes[1].counter.value >= nodes[1].counted_writes;
}

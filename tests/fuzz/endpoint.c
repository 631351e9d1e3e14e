#include "tests/fuzz/endpoint.h"

#include <rdma/fi_domain.h>

#include "proto/cm/cm_msg.h"
#include "proto/msg/post_receive.h"
#include "proto/open.h"
#include "proto/post.h"

struct world world;
const struct ol_name strangers[2] = {
	{.version = OL_NAME_VERSION, .port = 1, .incarnation = 7},
	{.version = OL_NAME_VERSION, .port = 2, .incarnation = UINT64_MAX},
};

static uint64_t clock_now;
static uint64_t dice;

/* The linker puts these two in the place of the real ones, so that an input always runs alike. */
int fuzz_clock(clockid_t clock, struct timespec *now) __asm__("__wrap_clock_gettime");
uint64_t fuzz_random(void) __asm__("__wrap_ol_random");

int fuzz_clock(clockid_t clock, struct timespec *now)
{
	*now = ol_timespec(clock_now += OL_US);
	return 0;
}

uint64_t fuzz_random(void)
{
	return dice += 0x9e3779b97f4a7c15;
}

static void must(int error)
{
	assert(!error);
}

struct ol_peer *world_peer(const struct ol_name *name)
{
	return ol_peer_find(&world.ep, ol_peer_id(&world.ep, name));
}

static void release(struct post *post)
{
	free(post->parts[0]);
	free(post->parts[1]);
	*post = (struct post){0};
}

static void take_completions(void)
{
	for (const struct ol_cqe *cqe; (cqe = ol_cq_first(&world.cq)); ol_cq_pop(&world.cq)) {
		struct post *post = cqe->entry.op_context;

		if (cqe->error && cqe->error != FI_ETRUNC)
			free(cqe->err_data);
		if (!post)
			continue;
		assert(post->pending);
		/* A multi-receive buffer has no second part. */
		if (post->parts[1] || (cqe->entry.flags & FI_MULTI_RECV))
			release(post);
	}
}

void world_run(uint64_t time)
{
	clock_now += time;
	ol_timers_run(&world.domain.progress.timers, clock_now);
	for (int i = 0; i < 3; i++) {
		take_completions();
		ol_progress_pass(&world.domain.progress);
	}
	take_completions();
}

struct ol_cm_msg world_cm_msg(const struct ol_name *from, enum ol_cm_msg_type type,
			      enum ol_link_kind link)
{
	const struct ol_peer *peer = world_peer(from);
	struct ol_cm_msg msg = ol_cm_msg_make(&world.ep, type, &world.ep.host.name, 1);

	msg.from = *from;
	msg.link = link;
	msg.links = 1 << OL_LINK_UDP | 1 << link;
	msg.param.token = 5;
	msg.allowed = msg.links;
	msg.session = 5;
	msg.remote_session = peer ? peer->session.id : 0;
	msg.echo = peer ? peer->conn.token : 0;
	if (peer)
		msg.nonce = peer->conn.handshake ? peer->conn.handshake->nonce : peer->conn.token;
	msg.cookie = ol_cookie_make(&world.ep, &msg, peer ? peer->conn.remote_token : 0);
	return msg;
}

void world_prove(struct ol_cm_msg *msg)
{
	ol_cm_msg_send(&world.ep, world.ep.links.of[OL_LINK_UDP][0], strangers, msg, NULL);
}

void world_post(unsigned choice, size_t length)
{
	static const uint64_t kinds[] = {
		FI_RECV | FI_MSG, FI_RECV | FI_TAGGED, FI_SEND | FI_MSG,     FI_RMA | FI_WRITE,
		FI_RMA | FI_READ, FI_ATOMIC | FI_READ, FI_ATOMIC | FI_WRITE, FI_SEND | FI_TAGGED};
	const uint64_t kind = kinds[choice % 8];
	const bool multi = (kind & FI_RECV) && (choice & 8);
	const size_t second = choice & 32 && !multi ? length / 3 : 0;

	/* The API offers no more than this on datagrams. */
	if (world.post_count == POSTS_MAX ||
	    ((world.traits & DATAGRAM) && (kind & (FI_READ | FI_ATOMIC))) ||
	    ((world.traits & LISTENER) && !(kind & FI_RECV) &&
	     (!world.tx.peer || world.tx.peer->conn.state == OL_CONN_FAILING)))
		return;
	struct post *post = &world.posts[world.post_count++];
	struct ol_request request = {
		.kind = kind,
		.flags = FI_COMPLETION | (multi ? FI_MULTI_RECV : 0),
		.context = post,
		.sender = &world.tx,
		.cq = &world.cq,
		.datatype = FI_UINT8,
		.operation = FI_SUM,
		.range_count = kind & (FI_RMA | FI_ATOMIC) ? 1 : 0,
		.ranges = {{.length = length, .key = choice & 64 ? ol_native_key(1, 0) : 0}},
	};

	*post = (struct post){{exact_block(length - second), multi ? NULL : exact_block(second)},
			      .pending = true,
			      .transmits = !(kind & FI_RECV)};
	ol_vector_set(&request.local, post->parts[0], length - second);
	ol_vector_add(&request.local, post->parts[1], second);
	request.result = request.local;
	if (post->transmits)
		request.flags |=
			(choice & 8 ? FI_FENCE : 0) | (choice & 16 ? FI_DELIVERY_COMPLETE : 0);
	if (post->transmits ? (world.tx.peer ? ol_peer_post(world.tx.peer, &request)
					     : ol_ep_post(&world.ep, &request))
			    : ol_receive_post(&world.rx, &request, OL_ANY_SOURCE))
		release(post);
}

static void open_regions(void)
{
	static const uint64_t accesses[REGIONS] = {FI_REMOTE_READ | FI_REMOTE_WRITE, FI_REMOTE_READ,
						   FI_REMOTE_WRITE};

	for (unsigned i = 0; i < REGIONS; i++) {
		const size_t length = i ? 200 : 30000;

		world.regions[i] = (struct ol_region){.memory = calloc(1, length),
						      .length = length,
						      .access = accesses[i],
						      .key = i};
		must(ol_region_open(&world.domain, &world.regions[i]));
	}
}

void world_close_region(unsigned index)
{
	struct ol_region *region = &world.regions[index];

	if (!region->memory)
		return;
	/* Closing waits for copies, and these links end none by themselves. */
	world.refusals |= NO_COPIES;
	for (size_t i = world.domain.op_count; i--;)
		links_end_copy(0);
	for (size_t i = 0; !(region->access & FI_REMOTE_WRITE) && i < region->length; i++)
		assert(!((char *)region->memory)[i]);
	ol_baton_give(&world.domain.progress.baton);
	ol_region_close(&world.domain, region);
	ol_baton_take(&world.domain.progress.baton);
	free(region->memory);
	region->memory = NULL;
}

static void read_data(struct ol_connect_data data)
{
	char copy[OL_CONNECT_DATA_MAX];

	ol_copy_bytes(copy, data.bytes, data.length);
}

static void changed(struct ol_connected *connected, int error, struct ol_connect_data data)
{
	read_data(data);
	assert(!connected->tx->peer == (connected->state == OL_DISCONNECTED));
}

static bool queue_request(struct ol_listener *listener, const struct ol_connect_request *request,
			  struct ol_connect_data data)
{
	read_data(data);
	world.request = *request;
	return request->nonce % 2;
}

static void connect_endpoint(void)
{
	const struct ol_connect_request request = {strangers[0], 77};

	world.connected =
		(struct ol_connected){.rx = &world.rx, .tx = &world.tx, .changed = changed};
	world.listener.queue = queue_request;
	if ((world.traits & LISTENER) == LISTENER)
		world.ep.connected.listener = &world.listener;
	else if (world.traits & CLIENT)
		must(ol_connected_request(&world.connected, strangers, OL_NO_DATA));
	else
		must(ol_connected_accept(&world.connected, &request, OL_NO_DATA));
}

void world_open(unsigned traits)
{
	const unsigned needs = traits & UNORDERED ? OL_IN_ORDER & ~OL_ORDERED : OL_IN_ORDER;
	const struct ol_ep_options options = {.address.any.sa_family = AF_INET,
					      .socket_names = traits & SOCKET_NAMES,
					      .datagram = traits & DATAGRAM,
					      .connected = traits & LISTENER,
					      .strict_order = traits & STRICT_ORDER,
					      .write_order = traits & STRICT_ORDER};
	const struct ol_settings settings = {.links = {OL_LINK_SHM, OL_LINK_UDP},
					     .link_count = 2,
					     .peer_timeout = 30 * OL_SECOND,
					     .unexpected_bytes = 4 * OL_KIB,
					     .unexpected_count = 8};
	const struct ol_name name =
		options.socket_names ? ol_name_socket_form(strangers) : strangers[0];
	struct ol_pipeline_config config;
	struct ol_reason reason;
	fi_addr_t address;

	world = (struct world){.traits = traits,
			       .rx = {.queue = &world.queue, .ep = &world.ep, .cq = &world.cq}};
	clock_now = 1000 * OL_SECOND;
	dice = 0;
	must(ol_proto_domain_open(&world.domain, &settings, true));
	world.domain.job_key[0] = 1;
	open_regions();
	ol_baton_take(&world.domain.progress.baton);
	must(ol_cq_init(&world.cq, &world.domain.progress));
	must(ol_pipeline_config_make(&config, "", needs, OL_IN_ORDER, &reason));
	ol_receive_queue_init(&world.queue, &world.domain);
	must(ol_av_table_insert(&world.av_table, &name, &address));
	must(ol_ep_open(&world.ep, &world.domain, &options));
	must(ol_ep_start(&world.ep, &world.av_table, &config, false));
	if (options.connected)
		connect_endpoint();
	else
		world.ep.contexts[0] = &world.rx;
	world.tx.cq = &world.cq;
	ol_list_append(&world.ep.transmitters, &world.tx.node);
	world.ep.closes_abruptly = true;
}

void world_close(void)
{
	/* What was posted since a failure gets a new connection, so that must fail too. */
	for (int round = 0; round < 2; round++) {
		while (!ol_list_empty(&world.domain.progress.work_items))
			world_run(0);
		if (world_peer(strangers))
			ol_conn_fail(&world_peer(strangers)->conn, FI_ECONNRESET,
				     "the input has ended");
	}
	world_run(0);
	for (size_t i = 0; i < world.post_count; i++)
		assert(!world.posts[i].transmits);
	for (unsigned i = 0; i < REGIONS; i++)
		world_close_region(i);
	if (world.connected.rx)
		ol_connected_close(&world.connected, false);
	ol_ep_close(&world.ep);
	assert(!world.domain.op_count && !links_regs);
	take_completions();
	ol_cq_destroy(&world.cq);
	ol_receive_queue_destroy(&world.queue);
	ol_av_table_destroy(&world.av_table);
	ol_baton_give(&world.domain.progress.baton);
	ol_proto_domain_close(&world.domain);
	for (size_t i = 0; i < world.post_count; i++)
		release(&world.posts[i]);
}

/* fi_endpoint(3): options, aliases, several endpoints, shared contexts and scalable endpoints. */
#include "tests/api/support/support.h"

/* From libfabric 2.0: four maximum sizes, then four inject sizes. */
enum {
	OPT_MAX_MSG_SIZE = 12,
	OPT_INJECT_MSG_SIZE = 16,
	OPT_LAST_SIZE = 19
};

TEST(size_options, SILENT)
{
	struct peer *a = PEER(.state = BOUND);
	struct fid *fid = &a->ep->fid;

	for (int option = OPT_MAX_MSG_SIZE; option <= OPT_LAST_SIZE; option++) {
		size_t size = 0, length = sizeof(size);

		OK(fi_getopt(fid, FI_OPT_ENDPOINT, option, &size, &length));
		if (option >= OPT_INJECT_MSG_SIZE) {
			assert_int_equal(size, a->info->tx_attr->inject_size);
			REFUSED(fi_setopt(fid, FI_OPT_ENDPOINT, option, &(size_t){size + 1},
					  length),
				-FI_EINVAL, "");
		}
		assert_true(size >= 64);
		OK(fi_setopt(fid, FI_OPT_ENDPOINT, option, &(size_t){64}, length));
		OK(fi_getopt(fid, FI_OPT_ENDPOINT, option, &size, &length));
		assert_true(size >= 64);
	}
}

TEST(datagram_endpoint_promises_no_more_than_it_does, SILENT)
{
	struct peer *a = PEER(.type = FI_EP_DGRAM, .caps = FI_MSG);
	size_t size, length = sizeof(size);

	GIVES(fi_atomicvalid(a->ep, FI_UINT64, FI_SUM, &size), -FI_EOPNOTSUPP);
	GIVES(fi_fetch_atomicvalid(a->ep, FI_UINT64, FI_SUM, &size), -FI_EOPNOTSUPP);
	GIVES(fi_compare_atomicvalid(a->ep, FI_UINT64, FI_CSWAP, &size), -FI_EOPNOTSUPP);
	for (int option = OPT_MAX_MSG_SIZE; option <= OPT_LAST_SIZE; option++) {
		OK(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, option, &size, &length));
		assert_true(size <= a->info->ep_attr->max_msg_size);
	}
}

TEST(options_check_their_length, SILENT)
{
	static const int options[] = {FI_OPT_MIN_MULTI_RECV, OPT_MAX_MSG_SIZE,
				      FI_OPT_ONLOAD_TRAFFIC};
	struct fid *fid = &PEER(.state = BOUND)->ep->fid;

	FOR_EACH(option, options)
	{
		size_t length = 1;

		GIVES(fi_getopt(fid, FI_OPT_ENDPOINT, *option, blank(1), &length), -FI_ETOOSMALL);
		assert_true(length > 1);
		assert_true(fi_setopt(fid, FI_OPT_ENDPOINT, *option, blank(1), 1) < 0);
	}
}

TEST(alias_has_its_own_default_flags, PLAIN)
{
	PAIR(a, b, .selective = true);
	struct fid_ep *alias = NULL;

	REFUSED(fi_ep_alias(a->ep, &alias, FI_TRANSMIT | FI_RECV), -FI_EINVAL, "");
	OK(fi_ep_alias(a->ep, &alias, FI_TRANSMIT | FI_COMPLETION));
	POST(fi_send(a->ep, NULL, 0, NULL, address_of(a, b), context(1)));
	POST(fi_send(alias, NULL, 0, NULL, address_of(a, b), SENT));
	DONE(a, SENT);
	ARRIVE(a, b);
	GIVES(fi_close(&a->ep->fid), -FI_EBUSY);
	OK(fi_close(&alias->fid));
}

TEST(receives_take_a_default_completion_level, PLAIN)
{
	PAIR(a, b);

	OK(fi_control(&b->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_RECV | FI_TRANSMIT_COMPLETE}));
	POST(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, RECEIVED));
	POST(fi_inject(a->ep, NULL, 0, address_of(a, b)));
	DONE(b, RECEIVED);
}

TEST(several_share_a_domain, PLAIN)
{
	PAIR(a, b);
	struct fid_ep *second = open_endpoint(a, a->info, a->cq);

	OK(fi_enable(second));
	const fi_addr_t inside = insert_endpoint(a->av, second),
			outside = insert_endpoint(b->av, second);
	FOR_EACH(size, path_sizes)
	{
		void *from_a = blank(*size), *from_b = blank(*size);

		POST(try_receive(second, address_of(a, a), MESSAGE(from_a, *size)));
		POST(try_receive(second, address_of(a, b), MESSAGE(from_b, *size)));
		POST(try_send(b->ep, outside, MESSAGE(patterned(*size, 2), *size)));
		POST(try_send(a->ep, inside, MESSAGE(patterned(*size, 1), *size)));
		DONE(a, RECEIVED);
		DONE(a, RECEIVED);
		DONE(a, SENT);
		DONE(b, SENT);
		assert_pattern(from_a, *size, 1);
		assert_pattern(from_b, *size, 2);
	}
	release(a, &second->fid);
	HERE(exchange(b, a, LARGE));
}

TEST(receives_may_be_left_posted, PLAIN)
{
	PAIR(a, b);

	RECEIVE(b, blank(8), 8, .tag = 1);
	RECEIVE(b, blank(8), 8, .tag = 1, .ignore = 8);
	RECEIVE(b, blank(LARGE), LARGE, .tag = UNTAGGED, .flags = FI_MULTI_RECV);
	POST(fi_tinject(a->ep, NULL, 0, address_of(a, b), 2));
	POST(fi_tinject(a->ep, NULL, 0, address_of(a, b), 2));
	ARRIVE(a, b);
	RECEIVE(b, .tag = 2, .flags = FI_PEEK | FI_CLAIM, .context = &b->options);
	DONE(b, &b->options);
}

TEST(shared_contexts, PLAIN)
{
	struct peer *a = PEER(.state = NO_ENDPOINT), *b = PEER();
	struct fid_ep *shared_rx, *eps[2];
	struct fid_stx *shared_tx;
	fi_addr_t addresses[2];

	a->info->ep_attr->tx_ctx_cnt = a->info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	OK(fi_stx_context(a->domain, a->info->tx_attr, &shared_tx, NULL));
	own(a, &shared_tx->fid);
	OK(fi_srx_context(a->domain, a->info->rx_attr, &shared_rx, NULL));
	own(a, &shared_rx->fid);
	for (int i = 0; i < 2; i++) {
		eps[i] = open_endpoint(a, a->info, a->cq);
		OK(fi_ep_bind(eps[i], &shared_tx->fid, 0));
		OK(fi_ep_bind(eps[i], &shared_rx->fid, 0));
		OK(fi_enable(eps[i]));
		addresses[i] = insert_endpoint(b->av, eps[i]);
	}
	for (int round = 0; round < 12; round++) {
		const size_t size = path_sizes[round % 3];
		const struct message *receive =
			MESSAGE(blank(size), size, .tag = both_kinds[round / 2 % 2]);

		if (round < 6)
			POST(try_receive(shared_rx, FI_ADDR_UNSPEC, receive));
		POST(try_send(b->ep, addresses[round % 2],
			      MESSAGE(patterned(size, round), size, .tag = receive->tag)));
		if (round >= 6) {
			settle();
			POST(try_receive(shared_rx, FI_ADDR_UNSPEC, receive));
		}
		DONE(a, RECEIVED);
		DONE(b, SENT);
		assert_pattern(receive->data, size, round);
		POST(try_receive(b->ep, addresses[round % 2], MESSAGE(.tag = 1)));
		POST(fi_tinject(eps[round % 2], NULL, 0, address_of(a, b), 1));
		DONE(b, RECEIVED);
	}
	GIVES(fi_close(&shared_rx->fid), -FI_EBUSY);
	GIVES(fi_close(&shared_tx->fid), -FI_EBUSY);
	POST(try_receive(shared_rx, address_of(a, b), MESSAGE(.tag = 1)));
	OK(fi_cancel(&shared_rx->fid, RECEIVED));
	FAILED(a, RECEIVED, FI_ECANCELED);
	/* Only the endpoints were bound to these. */
	release(a, &eps[0]->fid);
	release(a, &eps[1]->fid);
	release(a, &a->av->fid);
	release(a, &a->cq->fid);
	a->cq = open_cq(a, (struct fi_cq_attr){0});
}

enum {
	CONTEXTS = 2,
	CONTEXT_BITS = 2
};

struct scalable {
	struct peer *peer;
	struct fid_ep *tx[CONTEXTS];
	struct fid_ep *rx[CONTEXTS];
	struct fid_cq *received[CONTEXTS];
};

static struct scalable open_scalable(void)
{
	struct scalable side = {.peer = PEER(.more_caps = FI_NAMED_RX_CTX, .state = NO_ENDPOINT,
					     .av.rx_ctx_bits = CONTEXT_BITS)};
	struct peer *peer = side.peer;
	struct fid_ep *extra;

	peer->info->ep_attr->tx_ctx_cnt = peer->info->ep_attr->rx_ctx_cnt = CONTEXTS;
	OK(fi_scalable_ep(peer->domain, peer->info, &peer->ep, NULL));
	own(peer, &peer->ep->fid);
	OK(fi_scalable_ep_bind(peer->ep, &peer->av->fid, 0));
	for (int i = 0; i < CONTEXTS; i++) {
		side.received[i] = open_cq(peer, (struct fi_cq_attr){0});
		OK(fi_tx_context(peer->ep, i, NULL, &side.tx[i], NULL));
		OK(fi_rx_context(peer->ep, i, NULL, &side.rx[i], NULL));
		own(peer, &side.tx[i]->fid);
		own(peer, &side.rx[i]->fid);
		OK(fi_ep_bind(side.tx[i], &peer->cq->fid, FI_TRANSMIT));
		OK(fi_ep_bind(side.rx[i], &side.received[i]->fid, FI_RECV));
		OK(fi_enable(side.tx[i]));
		OK(fi_enable(side.rx[i]));
	}
	OK(fi_enable(peer->ep));
	REFUSED(fi_rx_context(peer->ep, CONTEXTS, NULL, &extra, NULL), -FI_EINVAL, "context");
	GIVES(fi_close(&peer->ep->fid), -FI_EBUSY);
	return side;
}

TEST(scalable_endpoints, PLAIN)
{
	const struct scalable a = open_scalable(), b = open_scalable();
	const struct region region = expose(b.peer, SMALL);

	for (int round = 0; round < 3 * CONTEXTS * CONTEXTS; round++) {
		const int from = round % CONTEXTS, to = round / CONTEXTS % CONTEXTS;
		const fi_addr_t address = fi_rx_addr(address_of(a.peer, b.peer), to, CONTEXT_BITS);
		const size_t size = path_sizes[round / CONTEXTS / CONTEXTS];
		void *into = blank(size);

		POST(try_send(a.tx[from], address, MESSAGE(patterned(size, round), size)));
		POST(try_receive(b.rx[to], address_of(b.peer, a.peer), MESSAGE(into, size)));
		assert_int_equal(HERE(next_in(b.received[to])).entry.len, size);
		assert_pattern(into, size, round);
		POST(fi_write(a.tx[from], into, SMALL, NULL, address, region.address, region.key,
			      SENT));
		DONE(a.peer, SENT);
		DONE(a.peer, SENT);
		assert_pattern(region.data, SMALL, round);
	}
}

TEST(contexts_keep_to_their_direction, SILENT)
{
	const struct scalable a = open_scalable();
	const fi_addr_t self = address_of(a.peer, a.peer);
	struct fid_ep *again;

	REFUSED(try_send(a.rx[0], self, MESSAGE(.tag = 1)), -FI_EOPNOTSUPP, "transmit");
	REFUSED(try_send(a.peer->ep, self, MESSAGE(.tag = 1)), -FI_EOPNOTSUPP, "transmit");
	REFUSED(try_receive(a.tx[0], self, MESSAGE(.tag = 1)), -FI_EOPNOTSUPP, "receive");
	REFUSED(fi_rx_context(a.peer->ep, 0, NULL, &again, NULL), -FI_EBUSY, "open");
}

TEST(contexts_tell_what_they_got, SILENT)
{
	struct peer *a =
		PEER(.more_caps = FI_NAMED_RX_CTX, .unordered = true, .state = NO_ENDPOINT);
	struct fi_tx_attr tx = {.msg_order = FI_ORDER_SAS, .op_flags = FI_COMPLETION};
	struct fi_rx_attr rx = {.msg_order = FI_ORDER_SAS};
	struct fid_ep *contexts[2];

	OK(fi_scalable_ep(a->domain, a->info, &a->ep, NULL));
	own(a, &a->ep->fid);
	OK(fi_tx_context(a->ep, 0, &tx, &contexts[0], NULL));
	OK(fi_rx_context(a->ep, 0, &rx, &contexts[1], NULL));
	FOR_EACH(each, contexts)
	own(a, &(*each)->fid);
	assert_int_equal(tx.msg_order | rx.msg_order, 0);
	assert_int_equal(tx.op_flags, FI_COMPLETION);
	assert_int_equal(tx.inject_size, a->info->tx_attr->inject_size);
	assert_int_equal(tx.caps, a->info->tx_attr->caps);
	assert_int_equal(rx.caps, a->info->rx_attr->caps);
}

static size_t option_of(struct fid_ep *ep, int option)
{
	size_t value;

	assert_code(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, option, &value, &(size_t){sizeof(value)}),
		    0);
	return value;
}

static int set_option(struct fid_ep *ep, int option, size_t value)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, option, &value, sizeof(value));
}

TEST(contexts_follow_their_endpoints_minimum, SILENT)
{
	const struct scalable a = open_scalable();

	OK(set_option(a.peer->ep, FI_OPT_MIN_MULTI_RECV, 777));
	FOR_EACH(rx, a.rx)
	assert_int_equal(option_of(*rx, FI_OPT_MIN_MULTI_RECV), 777);
}

static struct fid_ep *open_shared_rx(struct peer *peer)
{
	struct fid_ep *shared;

	OK(fi_srx_context(peer->domain, &(struct fi_rx_attr){0}, &shared, NULL));
	own(peer, &shared->fid);
	return shared;
}

TEST(shared_context_has_its_domains_capabilities, PLAIN)
{
	struct peer *a = PEER(.state = BOUND), *b = PEER();
	struct fid_ep *shared = open_shared_rx(a);

	OK(fi_ep_bind(a->ep, &shared->fid, 0));
	OK(fi_enable(a->ep));
	POST(try_receive(shared, address_of(a, a), MESSAGE(.tag = 1, .context = context(1))));
	POST(try_receive(shared, address_of(a, b), MESSAGE(.tag = 1)));
	POST(fi_tinject(b->ep, NULL, 0, address_of(b, a), 1));
	assert_ptr_equal(HERE(next_in(a->cq)).entry.op_context, RECEIVED);
}

TEST(linger_belongs_to_the_endpoint, SILENT)
{
	struct peer *a = PEER(.addr_format = FI_SOCKADDR_IN, .state = BOUND);

	OK(set_option(a->ep, FI_OPT_ONLOAD_LINGER, 0));
	OK(fi_setname(&a->ep->fid, a->info->src_addr, a->info->src_addrlen));
	assert_int_equal(option_of(a->ep, FI_OPT_ONLOAD_LINGER), 0);
	GIVES(set_option(open_shared_rx(a), FI_OPT_ONLOAD_LINGER, 0), -FI_ENOPROTOOPT);
}

TEST(closed_context_lets_go_of_its_buffers, PLAIN)
{
	const struct scalable a = open_scalable(), b = open_scalable();
	const fi_addr_t to = address_of(a.peer, b.peer);
	void *untouched = blank(SMALL);

	/* So that `b` remembers what it has received when the connection ends. */
	address_of(b.peer, a.peer);
	POST(try_receive(b.rx[1], FI_ADDR_UNSPEC, MESSAGE(untouched, SMALL)));
	release(b.peer, &b.rx[1]->fid);
	release(b.peer, &b.received[1]->fid);
	POST(fi_tinject(a.tx[1], "message", 8, fi_rx_addr(to, 1, CONTEXT_BITS), 0));
	POST(fi_tinject(a.tx[1], NULL, 0, to, 1));
	release(a.peer, &a.tx[1]->fid);
	POST(try_receive(b.rx[0], FI_ADDR_UNSPEC, MESSAGE(.tag = 1)));
	assert_int_equal(HERE(next_in(b.received[0])).entry.err, 0);
	assert_blank(untouched, SMALL);

	/* One that was offered and never fetched does not hold up the close, or complete. */
	POST(try_send(a.tx[0], to, MESSAGE(blank(LARGE), LARGE)));
	release(a.peer, &a.tx[0]->fid);
	settle();
}

TEST(shared_memory_can_be_forbidden, ALONE | UDP_ONLY)
{
	const int option = 11; /* FI_OPT_SHARED_MEMORY_PERMITTED, from libfabric 1.19 */
	struct peer *a = PEER(.links = "shm,udp", .state = BOUND), *b = PEER(.links = "shm,udp");
	struct peer *local = PEER(.links = "shm", .state = BOUND);

	REFUSED(fi_setopt(&local->ep->fid, FI_OPT_ENDPOINT, option, &(bool){false}, 1), -FI_EINVAL,
		"no link");
	REFUSED(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, option, &(bool){false}, 1), -FI_EOPBADSTATE,
		"fi_enable");
	OK(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, option, &(bool){true}, 1));
	OK(fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT, option, &(bool){false}, 1));
	OK(fi_enable(a->ep));
	ARRIVE(b, a);
	assert_int_equal(traffic(a->ep, FI_ONLOAD_LINK_UDP).rx_messages, 1);
}

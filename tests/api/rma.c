/* fi_rma(3), and order among different kinds of operation. */
#include <signal.h>
#include <sys/wait.h>

#include "tests/api/support/support.h"

static void write_and_read_each_size(struct peer *a, struct peer *b)
{
	FOR_EACH(size, edge_sizes)
	{
		const struct region region = expose(b, *size + 8);
		void *into = blank(*size);

		WRITE(a, b, &region, 3, patterned(*size, 1), *size, .flags = FI_DELIVERY_COMPLETE);
		assert_int_equal(DONE(a, SENT).flags, FI_RMA | FI_WRITE);
		assert_blank(region.data, 3);
		assert_pattern(region.data + 3, *size, 1);
		assert_blank(region.data + 3 + *size, 5);
		READ(a, b, &region, 3, into, *size);
		assert_int_equal(DONE(a, SENT).flags, FI_RMA | FI_READ);
		assert_pattern(into, *size, 1);
	}
}

TEST(each_size, KEYS)
{
	PAIR(a, b);
	const bool native = configuration.link == FI_ONLOAD_LINK_RC && !configuration.caller_keys;

	write_and_read_each_size(a, b);
	const struct fi_onload_traffic moved = traffic(a->ep, configuration.link);
	assert_int_equal(moved.tx_messages, 2 * COUNT(edge_sizes));
	/* Empty ones need not go to the adapter. */
	if (native)
		assert_true(moved.rdma_operations >= moved.tx_messages - 2);
	else
		assert_int_equal(moved.rdma_operations, 0);
}

TEST(to_self, NO_LINK | KEYS)
{
	struct peer *a = PEER();

	write_and_read_each_size(a, a);
}

TEST(each_call, KEYS)
{
	PAIR(a, b);
	const struct region region = expose(b, 3 * SMALL);
	const uint64_t at = region.address, key = region.key;
	const fi_addr_t to = address_of(a, b);
	char *out = patterned(3 * SMALL, 1), *into = blank(3 * SMALL);
	void *injected = patterned(SMALL, 1);

	POST(fi_inject_write(a->ep, injected, SMALL, to, at, key));
	memset(injected, 0, SMALL);
	POST(fi_write(a->ep, out + SMALL, SMALL, NULL, to, at + SMALL, key, SENT));
	POST(fi_writev(a->ep, &(struct iovec){out + 2 * SMALL, SMALL}, NULL, 1, to, at + 2 * SMALL,
		       key, SENT));
	READ(a, b, &region, 0, into, SMALL, .flags = FI_FENCE);
	POST(fi_read(a->ep, into + SMALL, SMALL, NULL, to, at + SMALL, key, SENT));
	POST(fi_readv(a->ep, &(struct iovec){into + 2 * SMALL, SMALL}, NULL, 1, to, at + 2 * SMALL,
		      key, SENT));
	for (int i = 0; i < 5; i++)
		DONE(a, SENT);
	assert_pattern(into, 3 * SMALL, 1);
}

TEST(vectors_on_both_sides, KEYS)
{
	PAIR(a, b);

	assert_true(a->info->tx_attr->rma_iov_limit >= 4);
	FOR_EACH(size, path_sizes)
	{
		for (size_t remote_count = 1; remote_count <= 4; remote_count++) {
			struct iovec local[4], cuts[4];
			struct fi_rma_iov remote[4];
			struct region regions[4];
			void *out = patterned(*size, remote_count), *into = blank(*size);
			const struct fi_msg_rma message = {local,
							   NULL,
							   5 - remote_count,
							   address_of(a, b),
							   remote,
							   remote_count,
							   SENT,
							   0};

			split(out, *size, cuts, remote_count);
			for (size_t i = 0; i < remote_count; i++) {
				regions[i] = expose(b, cuts[i].iov_len + 1);
				remote[i] = (struct fi_rma_iov){regions[i].address + 1,
								cuts[i].iov_len, regions[i].key};
			}
			split(out, *size, local, message.iov_count);
			POST(fi_writemsg(a->ep, &message, FI_DELIVERY_COMPLETE));
			DONE(a, SENT);
			for (size_t i = 0; i < remote_count; i++)
				assert_memory_equal(regions[i].data + 1, cuts[i].iov_base,
						    cuts[i].iov_len);
			split(into, *size, local, message.iov_count);
			POST(fi_readmsg(a->ep, &message, 0));
			memset(local, 0xff, sizeof(local));
			memset(remote, 0xff, sizeof(remote));
			DONE(a, SENT);
			assert_pattern(into, *size, remote_count);
		}
	}
}

static void assert_announced(struct peer *target, uint64_t data, size_t size)
{
	const struct fi_cq_err_entry entry = DONE(target, NULL);

	assert_int_equal(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	assert_int_equal(entry.data, data);
	assert_int_equal(entry.len, size);
}

TEST(cq_data_follows_the_write, KEYS)
{
	PAIR(a, b);
	const fi_addr_t to = address_of(a, b);

	/* Without FI_RX_CQ_DATA this receive is not for them. */
	RECEIVE(b, .tag = UNTAGGED);
	FOR_EACH(size, edge_sizes)
	{
		const struct region region = expose(b, *size + 1);
		void *out = patterned(*size, 1);

		POST(fi_writedata(a->ep, out, *size, NULL, ~*size, to, region.address, region.key,
				  SENT));
		HERE(assert_announced(b, ~*size, *size));
		assert_pattern(region.data, *size, 1);
		DONE(a, SENT);
		if (*size > a->info->tx_attr->inject_size)
			continue;
		POST(fi_inject_writedata(a->ep, out, *size, 7, to, region.address, region.key));
		HERE(assert_announced(b, 7, *size));
	}
}

TEST(many_in_flight, KEYS)
{
	const size_t count = configuration.verbs ? 400 : 5000;
	PAIR(a, b);
	const struct region region = expose(b, count * 8);
	uint64_t *out = patterned(count * 8, 1), *into = blank(count * 8);

	for (int reading = 0; reading < 2; reading++) {
		for (size_t i = 0; i < count; i++) {
			if (reading)
				READ(a, b, &region, i * 8, &into[i], 8);
			else
				WRITE(a, b, &region, i * 8, &out[i], 8,
				      .flags = FI_DELIVERY_COMPLETE);
		}
		for (size_t i = 0; i < count; i++)
			DONE(a, SENT);
	}
	assert_pattern(into, count * 8, 1);
}

TEST(hinted_orders_hold, KEYS)
{
	PAIR(a, b,
	     .more_order =
		     FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_SAW);
	const struct fi_ep_attr *limits = a->info->ep_attr;

	FOR_EACH(size, path_sizes)
	{
		const struct region region = expose(b, *size);
		uint64_t *before = blank(*size), *after = blank(*size), *old = blank(8);

		assert_true(*size <= limits->max_order_raw_size &&
			    *size <= limits->max_order_war_size &&
			    *size <= limits->max_order_waw_size);
		WRITE(a, b, &region, 0, patterned(*size, 1), *size);
		ADD(a, b, old, &region, 0, blank(8), 8);
		READ(a, b, &region, 0, before, *size);
		WRITE(a, b, &region, 0, patterned(*size, 3), *size);
		WRITE(a, b, &region, 0, patterned(8, 2), 8);
		READ(a, b, &region, 0, after, 8);
		WRITE(a, b, &region, 0, patterned(*size, 4), *size);
		ARRIVE(a, b);
		assert_pattern(region.data, *size, 4);
		for (int i = 0; i < 7; i++)
			DONE(a, SENT);
		assert_pattern(old, 8, 1);
		assert_pattern(before, *size, 1);
		assert_pattern(after, 8, 2);
	}
}

TEST(fence_orders_every_kind, KEYS)
{
	PAIR(a, b, .more_caps = FI_FENCE, .unordered = true);

	FOR_EACH(size, path_sizes)
	{
		const struct region region = expose(b, *size);
		uint64_t *old = blank(8), *snapshot = blank(*size);

		WRITE(a, b, &region, 0, patterned(*size, 1), *size);
		ADD(a, b, old, &region, 0, blank(8), 8, .flags = FI_FENCE);
		READ(a, b, &region, 0, snapshot, *size);
		WRITE(a, b, &region, 0, patterned(*size, 2), *size, .flags = FI_FENCE);
		RECEIVE(b, .tag = 1);
		SEND(a, b, .tag = 1, .flags = FI_FENCE);
		DONE(b, RECEIVED);
		assert_pattern(region.data, *size, 2);
		for (int i = 0; i < 5; i++)
			DONE(a, SENT);
		assert_pattern(old, 8, 1);
		assert_pattern(snapshot, *size, 1);
	}
}

TEST(fence_holds_back_only_its_peer, PLAIN)
{
	PAIR(a, b, .more_caps = FI_FENCE);
	struct peer *c = PEER();

	SEND(a, b, blank(LARGE), LARGE, .tag = 1);
	SEND(a, b, .tag = 2, .flags = FI_FENCE);
	POST(fi_tinject(a->ep, "message", 8, address_of(a, b), 2));
	RECEIVE(b, .tag = 2, .context = context(1));
	RECEIVE(b, blank(8), 8, .tag = 2, .context = context(2));
	HERE(exchange(a, c, SMALL));
	ARRIVE(b, a);
	assert_no_completion(b);
	RECEIVE(b, blank(LARGE), LARGE, .tag = 1);
	DONE(b, RECEIVED);
	assert_int_equal(DONE(b, context(1)).len, 0);
	assert_int_equal(DONE(b, context(2)).len, 8);
	DONE(a, SENT);
	DONE(a, SENT);
}

static void be_the_target(int socket)
{
	struct peer *target = PEER();
	const struct region region = expose(target, LARGE);

	swap_names(target, socket);
	tell(socket, &region, sizeof(region));
	meet(socket);
	assert_pattern(region.data, LARGE, 1);
}

TEST(stopped_target_is_served_by_the_adapter, RC_ONLY | ALONE)
{
	const struct child child = spawn(be_the_target);
	struct peer *a = PEER();
	const fi_addr_t to = swap_names(a, child.socket);
	void *into = blank(LARGE);
	struct region region;

	hear(child.socket, &region, sizeof(region));
	POST(fi_read(a->ep, into, 8, NULL, to, region.address, region.key, SENT));
	DONE(a, SENT);
	OK(kill(child.pid, SIGSTOP));
	GIVES(waitpid(child.pid, NULL, WUNTRACED), child.pid);
	POST(fi_write(a->ep, patterned(LARGE, 1), LARGE, NULL, to, region.address, region.key,
		      SENT));
	DONE(a, SENT);
	POST(fi_read(a->ep, into, LARGE, NULL, to, region.address, region.key, SENT));
	DONE(a, SENT);
	assert_pattern(into, LARGE, 1);
	OK(kill(child.pid, SIGCONT));
	meet(child.socket);
	HERE(join(child));
}

/* Short and long writes, with and without CQ data, take different ways. */
TEST(writes_alone_can_keep_their_order, KEYS)
{
	PAIR(a, b, .more_order = FI_ORDER_RMA_WAW);
	const struct region region = expose(b, LARGE);
	void *first = patterned(LARGE, 1);

	for (unsigned way = 0; way < 36; way++) {
		const size_t size = path_sizes[way / 3 % 3];
		const uint64_t flags[] = {way / 9 % 2 ? FI_REMOTE_CQ_DATA : 0,
					  way / 18 ? FI_REMOTE_CQ_DATA : 0};

		WRITE(a, b, &region, 0, first, path_sizes[way % 3], .flags = flags[0]);
		WRITE(a, b, &region, 0, patterned(size, 2 + way), size, .flags = flags[1]);
		for (size_t i = 0; i < COUNT(flags); i++) {
			DONE(a, SENT);
			if (flags[i])
				DONE(b, NULL);
		}
		assert_pattern(region.data, size, 2 + way);
	}
}

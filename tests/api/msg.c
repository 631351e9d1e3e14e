/* fi_msg(3) and what fi_tagged(3) has in common with it. */
#include "tests/api/support/support.h"

#define CQ_DATA 0xfedcba9876543210

static void check_received(struct fi_cq_err_entry entry, uint64_t tag, size_t size, uint64_t more)
{
	assert_int_equal(entry.flags, FI_RECV | kind_flag(tag) | more);
	assert_int_equal(entry.len, size);
	assert_int_equal(entry.data, more & FI_REMOTE_CQ_DATA ? CQ_DATA : 0);
	if (tag != UNTAGGED)
		assert_int_equal(entry.tag, tag);
}

static void move_each_size(bool unexpected)
{
	PAIR(a, b);

	FOR_EACH(tag, both_kinds)
	{
		FOR_EACH(size, edge_sizes)
		{
			char *into = blank(*size + 9);

			if (!unexpected)
				RECEIVE(b, into + 1, *size + 8, .tag = *tag);
			SEND(a, b, patterned(*size, 1), *size, .tag = *tag);
			if (unexpected) {
				ARRIVE(a, b);
				RECEIVE(b, into + 1, *size + 8, .tag = *tag);
			}
			check_received(DONE(b, RECEIVED), *tag, *size, 0);
			assert_int_equal(DONE(a, SENT).flags, FI_SEND | kind_flag(*tag));
			assert_pattern(into + 1, *size, 1);
			assert_blank(into + 1 + *size, 8);
		}
	}
}

TEST(each_size_expected, PLAIN)
{
	move_each_size(false);
}

TEST(each_size_unexpected, PLAIN)
{
	move_each_size(true);
}

enum {
	SEND_CALLS = 5
};

static ssize_t send_by(int call, struct fid_ep *ep, fi_addr_t to, uint64_t tag, void *data)
{
	const struct iovec part = {data, SMALL};

	switch (call + (tag == UNTAGGED ? 0 : SEND_CALLS)) {
	case 0:
		return fi_send(ep, data, SMALL, NULL, to, SENT);
	case 1:
		return fi_sendv(ep, &part, NULL, 1, to, SENT);
	case 2:
		return fi_senddata(ep, data, SMALL, NULL, CQ_DATA, to, SENT);
	case 3:
		return fi_injectdata(ep, data, SMALL, CQ_DATA, to);
	case 4:
		return fi_inject(ep, data, SMALL, to);
	case 5:
		return fi_tsend(ep, data, SMALL, NULL, to, tag, SENT);
	case 6:
		return fi_tsendv(ep, &part, NULL, 1, to, tag, SENT);
	case 7:
		return fi_tsenddata(ep, data, SMALL, NULL, CQ_DATA, to, tag, SENT);
	case 8:
		return fi_tinjectdata(ep, data, SMALL, CQ_DATA, to, tag);
	default:
		return fi_tinject(ep, data, SMALL, to, tag);
	}
}

static ssize_t receive_by(bool vector, struct fid_ep *ep, uint64_t tag, void *data)
{
	const struct iovec part = {data, SMALL};

	if (tag == UNTAGGED)
		return vector ? fi_recvv(ep, &part, NULL, 1, FI_ADDR_UNSPEC, RECEIVED)
			      : fi_recv(ep, data, SMALL, NULL, FI_ADDR_UNSPEC, RECEIVED);
	return vector ? fi_trecvv(ep, &part, NULL, 1, FI_ADDR_UNSPEC, tag, 0, RECEIVED)
		      : fi_trecv(ep, data, SMALL, NULL, FI_ADDR_UNSPEC, tag, 0, RECEIVED);
}

TEST(each_call, PLAIN)
{
	PAIR(a, b);

	FOR_EACH(tag, both_kinds)
	{
		for (int call = 0; call < SEND_CALLS; call++) {
			void *into = blank(SMALL);

			POST(receive_by(call % 2, b->ep, *tag, into));
			POST(send_by(call, a->ep, address_of(a, b), *tag, patterned(SMALL, call)));
			check_received(DONE(b, RECEIVED), *tag, SMALL,
				       call == 2 || call == 3 ? FI_REMOTE_CQ_DATA : 0);
			assert_pattern(into, SMALL, call);
			if (call < 3)
				DONE(a, SENT);
		}
	}
}

TEST(vectors, PLAIN)
{
	PAIR(a, b);

	assert_true(a->info->tx_attr->iov_limit >= 4 && b->info->rx_attr->iov_limit >= 4);
	FOR_EACH(size, path_sizes)
	{
		for (size_t shape = 0; shape < 8; shape++) {
			const size_t out_count = 1 + shape % 4, in_count = 4 - shape / 2;
			const uint64_t tag = both_kinds[shape % 2];
			struct iovec out[4], in[4], gaps[4];
			char *flat = blank(*size);

			split(patterned(*size, shape), *size, out, out_count);
			split(flat, *size, in, in_count);
			for (size_t i = 0; i < in_count; i++)
				gaps[i] = (struct iovec){blank(in[i].iov_len), in[i].iov_len};
			SEND(a, b, .parts = out, .part_count = out_count, .tag = tag);
			/* The array itself is the caller's again at once. */
			memset(out, 0xff, sizeof(out));
			if (shape % 3 == 0)
				ARRIVE(a, b);
			RECEIVE(b, .parts = gaps, .part_count = in_count, .tag = tag);
			check_received(DONE(b, RECEIVED), tag, *size, 0);
			DONE(a, SENT);
			for (size_t i = 0; i < in_count; i++)
				memcpy(in[i].iov_base, gaps[i].iov_base, in[i].iov_len);
			assert_pattern(flat, *size, shape);
		}
	}
}

TEST(empty_messages, PLAIN)
{
	const struct iovec none = {0};
	PAIR(a, b);

	FOR_EACH(tag, both_kinds)
	{
		for (size_t count = 0; count < 2; count++) {
			RECEIVE(b, .parts = &none, .part_count = count, .tag = *tag);
			SEND(a, b, .parts = &none, .part_count = count, .tag = *tag,
			     .cq_data = CQ_DATA, .flags = FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE);
			check_received(DONE(b, RECEIVED), *tag, 0, FI_REMOTE_CQ_DATA);
			DONE(a, SENT);
		}
	}
	POST(fi_recvv(b->ep, NULL, NULL, 0, FI_ADDR_UNSPEC, RECEIVED));
	POST(fi_inject(a->ep, NULL, 0, address_of(a, b)));
	check_received(DONE(b, RECEIVED), UNTAGGED, 0, 0);
}

TEST(cq_data_only_when_flagged, PLAIN)
{
	PAIR(a, b);

	FOR_EACH(size, path_sizes)
	{
		for (int round = 0; round < 4; round++) {
			const uint64_t flags = round % 2 ? 0 : FI_REMOTE_CQ_DATA;

			SEND(a, b, blank(*size), *size, .cq_data = CQ_DATA, .flags = flags);
			if (round / 2)
				ARRIVE(a, b);
			RECEIVE(b, blank(*size), *size);
			check_received(DONE(b, RECEIVED), 0, *size, flags);
			DONE(a, SENT);
		}
	}
}

/* The first ones are posted before there is a connection. */
TEST(inject_frees_the_buffer_at_once, PLAIN)
{
	enum {
		MESSAGES = 300
	};
	PAIR(a, b);
	const size_t size = a->info->tx_attr->inject_size;
	void *buffer = blank(size);

	for (int i = 0; i < MESSAGES; i++) {
		fill_pattern(buffer, size, i);
		if (i % 2)
			POST(fi_tinject(a->ep, buffer, size, address_of(a, b), 0));
		else
			SEND(a, b, buffer, size,
			     .flags = FI_INJECT | (i % 4 ? FI_DELIVERY_COMPLETE : 0));
	}
	for (int i = 0; i < MESSAGES; i++) {
		RECEIVE(b, buffer, size);
		DONE(b, RECEIVED);
		assert_pattern(buffer, size, i);
	}
	for (int i = 0; i < MESSAGES; i += 2)
		DONE(a, SENT);
}

TEST(order_holds_across_sizes, PLAIN)
{
	enum {
		MESSAGES = 24
	};
	PAIR(a, b);

	FOR_EACH(tag, both_kinds)
	{
		void *into[MESSAGES];

		for (int i = 0; i < MESSAGES; i++) {
			const size_t size = path_sizes[2 - i % 3];

			SEND(a, b, patterned(size, i), size, .tag = *tag,
			     .flags = i % 5 ? 0 : FI_MORE);
		}
		for (int i = 0; i < MESSAGES; i++)
			RECEIVE(b, into[i] = blank(LARGE), LARGE, .tag = *tag,
				.context = context(i));
		for (int i = 0; i < MESSAGES; i++) {
			assert_int_equal(DONE(b, context(i)).len, path_sizes[2 - i % 3]);
			assert_pattern(into[i], path_sizes[2 - i % 3], i);
			DONE(a, SENT);
		}
	}
}

TEST(truncation, PLAIN)
{
	PAIR(a, b);

	FOR_EACH(size, path_sizes)
	{
		for (int round = 0; round < 6; round++) {
			const size_t room = (size_t[]){0, 7, *size - 1}[round % 3];
			const uint64_t tag = both_kinds[round / 2 % 2];
			void *into = blank(room);

			if (round < 3)
				RECEIVE(b, into, room, .tag = tag);
			SEND(a, b, patterned(*size, 3), *size, .tag = tag, .cq_data = CQ_DATA,
			     .flags = FI_REMOTE_CQ_DATA);
			if (round >= 3) {
				ARRIVE(a, b);
				RECEIVE(b, into, room, .tag = tag);
			}
			const struct fi_cq_err_entry entry = FAILED(b, RECEIVED, FI_ETRUNC);
			check_received(entry, tag, room, FI_REMOTE_CQ_DATA);
			assert_int_equal(entry.olen, *size - room);
			assert_pattern(into, room, 3);
			DONE(a, SENT);
		}
		exchange(a, b, *size);
	}
}

TEST(to_self, NO_LINK)
{
	struct peer *a = PEER();

	FOR_EACH(size, edge_sizes)
	{
		void *into = blank(*size);

		HERE(exchange(a, a, *size));
		SEND(a, a, patterned(*size, 4), *size, .tag = UNTAGGED);
		ARRIVE(a, a);
		RECEIVE_FROM(a, a, into, *size, .tag = UNTAGGED);
		DONE(a, RECEIVED);
		DONE(a, SENT);
		assert_pattern(into, *size, 4);
	}
}

TEST(directed_receive, PLAIN)
{
	PAIR(a, b);
	struct peer *c = PEER();

	FOR_EACH(tag, both_kinds)
	{
		for (int unexpected = 0; unexpected < 2; unexpected++) {
			void *from_a = blank(SMALL), *from_c = blank(SMALL);

			if (!unexpected)
				RECEIVE_FROM(b, c, from_c, SMALL, .tag = *tag);
			SEND(a, b, patterned(SMALL, 1), SMALL, .tag = *tag);
			ARRIVE(a, b);
			SEND(c, b, patterned(SMALL, 2), SMALL, .tag = *tag);
			ARRIVE(c, b);
			if (unexpected)
				RECEIVE_FROM(b, c, from_c, SMALL, .tag = *tag);
			DONE(b, RECEIVED);
			RECEIVE_FROM(b, a, from_a, SMALL, .tag = *tag);
			DONE(b, RECEIVED);
			assert_pattern(from_a, SMALL, 1);
			assert_pattern(from_c, SMALL, 2);
			DONE(a, SENT);
			DONE(c, SENT);
		}
	}
}

TEST(source_is_ignored_without_the_capability, PLAIN)
{
	PAIR(a, b, .caps = FI_MSG);

	POST(fi_recv(b->ep, blank(8), 8, NULL, 12345, RECEIVED));
	POST(fi_inject(a->ep, "message", 8, address_of(a, b)));
	DONE(b, RECEIVED);
}

TEST(cancel_a_receive, PLAIN)
{
	PAIR(a, b);

	FOR_EACH(tag, both_kinds)
	{
		void *cancelled = blank(SMALL), *kept = blank(SMALL);

		RECEIVE(b, cancelled, SMALL, .tag = *tag, .context = context(1));
		RECEIVE(b, kept, SMALL, .tag = *tag);
		OK(fi_cancel(&b->ep->fid, context(1)));
		assert_int_equal(FAILED(b, context(1), FI_ECANCELED).flags,
				 FI_RECV | kind_flag(*tag));
		SEND(a, b, patterned(SMALL, 1), SMALL, .tag = *tag);
		DONE(b, RECEIVED);
		DONE(a, SENT);
		assert_blank(cancelled, SMALL);
		assert_pattern(kept, SMALL, 1);
		/* Neither is there any more, and nothing comes of asking. */
		fi_cancel(&b->ep->fid, context(1));
		fi_cancel(&b->ep->fid, RECEIVED);
	}
}

TEST(cancel_takes_one_of_equal_contexts, SILENT)
{
	struct peer *a = PEER();

	RECEIVE(a, .tag = 1);
	RECEIVE(a, .tag = 2, .ignore = 1);
	for (int i = 0; i < 2; i++) {
		OK(fi_cancel(&a->ep->fid, RECEIVED));
		FAILED(a, RECEIVED, FI_ECANCELED);
		assert_no_completion(a);
	}
}

TEST(cancel_races_with_arrival, PLAIN)
{
	PAIR(a, b);

	for (int round = 0; round < 30; round++) {
		const size_t size = path_sizes[round % 3];
		void *into = blank(size);

		RECEIVE(b, into, size);
		SEND(a, b, patterned(size, round), size);
		for (int polls = round / 3; polls > 1; polls /= 2)
			progress();
		fi_cancel(&b->ep->fid, RECEIVED);
		const int error = HERE(outcome(b, RECEIVED)).entry.err;
		if (error) {
			assert_int_equal(error, FI_ECANCELED);
			assert_blank(into, size);
			RECEIVE(b, into, size);
			DONE(b, RECEIVED);
		}
		assert_pattern(into, size, round);
		DONE(a, SENT);
	}
}

TEST(traffic_is_counted, PLAIN)
{
	PAIR(a, b);

	FOR_EACH(size, path_sizes)
	exchange(a, b, *size);
	const struct fi_onload_traffic out = traffic(a->ep, configuration.link);
	const struct fi_onload_traffic in = traffic(b->ep, configuration.link);
	assert_int_equal(out.tx_messages, 3);
	assert_int_equal(in.rx_messages, 3);
	assert_int_equal(out.tx_bytes, SMALL + MEDIUM + LARGE);
	assert_int_equal(in.rx_bytes, SMALL + MEDIUM + LARGE);
	assert_int_equal(out.rx_messages + in.tx_messages + out.rdma_operations, 0);
}

TEST(prefix_mode, PLAIN)
{
	PAIR(a, b, .caps = FI_MSG, .mode = FI_MSG_PREFIX);
	const size_t prefix = a->info->ep_attr->msg_prefix_size;

	assert_true(a->info->tx_attr->mode & a->info->rx_attr->mode & FI_MSG_PREFIX);
	assert_int_equal(prefix % 8, 0);
	FOR_EACH(size, path_sizes)
	{
		char *out = blank(prefix + *size), *into = blank(prefix + *size);

		fill_pattern(out + prefix, *size, 1);
		RECEIVE(b, into, prefix + *size, .tag = UNTAGGED);
		SEND(a, b, out, prefix + *size, .tag = UNTAGGED);
		assert_int_equal(DONE(b, RECEIVED).len, prefix + *size);
		DONE(a, SENT);
		assert_pattern(into + prefix, *size, 1);
	}
}

TEST(a_refused_call_sends_what_was_held_back, CALLER)
{
	PAIR(a, b);
	ARRIVE(a, b);
	RECEIVE(b, .tag = 1);
	SEND(a, b, .tag = 1, .flags = FI_MORE);
	GIVES(fi_tsend(a->ep, NULL, 0, NULL, 99, 1, NULL), -FI_EINVAL);
	a->away = true;
	DONE(b, RECEIVED);
	a->away = false;
	DONE(a, SENT);
}

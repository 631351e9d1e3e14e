/* fi_cq(3): formats, error entries, and when an operation is reported. */
#include "tests/api/support/support.h"

TEST(each_format, PLAIN)
{
	static const size_t entry_size[] = {
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct peer *a = PEER();

	for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
		struct peer *b = PEER(.cq.format = format);
		const size_t size = entry_size[format];
		char *entries = blank(3 * size);

		for (uint64_t i = 0; i < 3; i++) {
			RECEIVE(b, blank(8), 8, .tag = i, .context = context(i));
			POST(fi_tinjectdata(a->ep, "message", 5 + i, 10 + i, address_of(a, b), i));
		}
		for (size_t have = 0; have < 3; progress()) {
			const ssize_t count =
				HERE(fi_cq_read(b->cq, entries + have * size, 3 - have));

			assert_true(count > 0 || count == -FI_EAGAIN);
			have += count > 0 ? (size_t)count : 0;
		}
		for (uint64_t i = 0; i < 3; i++) {
			struct fi_cq_tagged_entry wanted = {
				context(i), FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA,
				5 + i,	    NULL,
				10 + i,	    i};
			struct fi_cq_tagged_entry found = wanted;

			memcpy(&found, entries + i * size, size);
			found.buf = NULL;
			assert_memory_equal(&found, &wanted, sizeof(found));
		}
	}
}

TEST(unspecified_format_is_chosen, SILENT)
{
	struct peer *a = PEER(.state = NO_ENDPOINT);
	struct fi_cq_attr attr = {0};
	struct fi_cq_err_entry entry = {0};
	struct fid_cq *cq;

	OK(fi_cq_open(a->domain, &attr, &cq, context(1)));
	own(a, &cq->fid);
	assert_ptr_equal(cq->fid.context, context(1));
	GIVES(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
	GIVES(fi_cq_readerr(cq, &entry, 0), -FI_EAGAIN);
}

TEST(small_queue_loses_nothing, PLAIN)
{
	enum {
		MESSAGES = 500
	};
	PAIR(a, b, .cq.size = 4);

	for (int i = 0; i < MESSAGES; i++) {
		RECEIVE(b, .context = context(i));
		SEND(a, b, .context = context(i));
	}
	for (int i = 0; i < MESSAGES; i++) {
		DONE(a, context(i));
		DONE(b, context(i));
	}
}

TEST(separate_queues, PLAIN)
{
	struct peer *a = PEER(.state = NO_ENDPOINT), *b = PEER();
	struct fid_cq *received = open_cq(a, (struct fi_cq_attr){0});

	OK(fi_endpoint(a->domain, a->info, &a->ep, NULL));
	own(a, &a->ep->fid);
	OK(fi_ep_bind(a->ep, &a->av->fid, 0));
	OK(fi_ep_bind(a->ep, &a->cq->fid, FI_TRANSMIT));
	OK(fi_ep_bind(a->ep, &received->fid, FI_RECV));
	OK(fi_enable(a->ep));
	HERE(exchange(a, b, LARGE));
	RECEIVE(a, blank(LARGE), LARGE);
	SEND(b, a, blank(LARGE), LARGE);
	/* Reading either queue moves both directions. */
	a->away = true;
	for (struct completion sent; !HERE(read_completion(b->cq, &sent));)
		assert_no_completion(a);
	assert_ptr_equal(HERE(next_in(received)).entry.op_context, RECEIVED);
}

TEST(selective_completion, PLAIN)
{
	PAIR(a, b, .selective = true);
	const struct region region = expose(b, LARGE);

	FOR_EACH(size, path_sizes)
	{
		void *into = blank(*size);

		RECEIVE(b, into, *size);
		POST(fi_tsend(a->ep, patterned(*size, 1), *size, NULL, address_of(a, b), 0, SENT));
		WRITE(a, b, &region, 0, blank(*size), *size);
		READ(a, b, &region, 0, blank(*size), *size, .flags = FI_FENCE);
		RECEIVE(b, .tag = 1, .flags = FI_COMPLETION, .context = context(1));
		SEND(a, b, .tag = 1, .flags = FI_COMPLETION | FI_FENCE, .context = context(1));
		DONE(a, context(1));
		DONE(b, context(1));
		assert_pattern(into, *size, 1);
	}
	/* Errors are always reported. */
	RECEIVE(b, .tag = 2);
	SEND(a, b, blank(8), 8, .tag = 2);
	FAILED(b, RECEIVED, FI_ETRUNC);
}

TEST(default_flags_reach_only_calls_without_flags, PLAIN)
{
	PAIR(a, b, .selective = true, .tx_flags = FI_COMPLETION, .rx_flags = FI_COMPLETION);

	POST(fi_trecv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, context(1)));
	POST(fi_tsend(a->ep, NULL, 0, NULL, address_of(a, b), 0, context(1)));
	DONE(a, context(1));
	DONE(b, context(1));
	RECEIVE(b, .tag = 1);
	SEND(a, b, .tag = 1);
	POST(fi_tinject(a->ep, NULL, 0, address_of(a, b), 2));
	ARRIVE(a, b);
}

TEST(default_flags_can_be_changed, PLAIN)
{
	PAIR(a, b, .selective = true);
	uint64_t flags = FI_TRANSMIT | FI_COMPLETION;

	OK(fi_control(&a->ep->fid, FI_SETOPSFLAG, &flags));
	flags = FI_TRANSMIT;
	OK(fi_control(&a->ep->fid, FI_GETOPSFLAG, &flags));
	assert_true(flags & FI_COMPLETION);
	flags = FI_RECV;
	OK(fi_control(&a->ep->fid, FI_GETOPSFLAG, &flags));
	assert_false(flags & FI_COMPLETION);
	POST(fi_send(a->ep, NULL, 0, NULL, address_of(a, b), SENT));
	DONE(a, SENT);
	ARRIVE(a, b);
}

TEST(each_level_completes, PLAIN)
{
	static const uint64_t levels[] = {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
					  FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};
	PAIR(a, b);

	FOR_EACH(level, levels)
	{
		FOR_EACH(size, path_sizes)
		{
			void *out = patterned(*size, 1), *into = blank(*size);

			RECEIVE(b, into, *size);
			SEND(a, b, out, *size, .flags = *level);
			DONE(a, SENT);
			memset(out, 0, *size);
			if (*level == FI_DELIVERY_COMPLETE)
				assert_pattern(into, *size, 1);
			DONE(b, RECEIVED);
			assert_pattern(into, *size, 1);
		}
	}
}

TEST(delivery_waits_for_the_target, CALLER)
{
	PAIR(a, b, .tx_flags = FI_DELIVERY_COMPLETE);

	ARRIVE(a, b);
	RECEIVE(b, blank(SMALL), SMALL);
	b->away = true;
	POST(fi_tsend(a->ep, blank(SMALL), SMALL, NULL, address_of(a, b), 0, SENT));
	settle();
	assert_no_completion(a);
	DONE(b, RECEIVED);
	b->away = false;
	DONE(a, SENT);
}

/* MPICH makes it the default, and its programs count on small sends to finish unmatched. */
TEST(delivery_needs_no_receive, PLAIN)
{
	PAIR(a, b);

	SEND(a, b, blank(MEDIUM), MEDIUM, .flags = FI_DELIVERY_COMPLETE);
	DONE(a, SENT);
	RECEIVE(b, .flags = FI_PEEK);
	assert_int_equal(DONE(b, RECEIVED).len, MEDIUM);
}

TEST(match_waits_for_a_receive_or_discard, PLAIN)
{
	PAIR(a, b);

	FOR_EACH(size, path_sizes)
	{
		for (int discard = 0; discard < 2; discard++) {
			SEND(a, b, blank(*size), *size, .flags = FI_MATCH_COMPLETE);
			ARRIVE(a, b);
			ARRIVE(b, a);
			assert_no_completion(a);
			RECEIVE(b, blank(*size), *size,
				.flags = discard ? FI_PEEK | FI_DISCARD : 0);
			DONE(b, RECEIVED);
			DONE(a, SENT);
		}
	}
}

static void cause_error(struct peer *peer)
{
	struct fi_cq_tagged_entry entry;

	RECEIVE(peer, .tag = 1);
	OK(fi_cancel(&peer->ep->fid, RECEIVED));
	UNTIL(fi_cq_read(peer->cq, &entry, 1) == -FI_EAVAIL);
}

TEST(error_entry_fits_the_version, SILENT)
{
	static const uint32_t versions[] = {FI_VERSION(1, 4), FI_VERSION(1, 5), API_VERSION};

	FOR_EACH(version, versions)
	{
		struct peer *a = PEER(.version = *version, .caps = FI_TAGGED, .caller_keys = true);
		struct fi_cq_err_entry *entry = blank(
			*version < FI_VERSION(1, 5)
				? offsetof(struct fi_cq_err_entry, err_data_size)
				: offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t));

		cause_error(a);
		/* In libfabric 2's headers, fi_cq_readerr itself writes a later field. */
		GIVES(a->cq->ops->readerr(a->cq, entry, 0), 1);
		assert_int_equal(entry->err, FI_ECANCELED);
	}
}

/* Some programs pass an entry that they never initialised. */
TEST(error_without_details_touches_no_buffer, SILENT)
{
	struct peer *a = PEER();
	void *leftover = patterned(8, 1);
	struct fi_cq_err_entry entry = {.err_data = leftover, .err_data_size = 8};

	cause_error(a);
	GIVES(fi_cq_readerr(a->cq, &entry, 0), 1);
	assert_int_equal(entry.err_data_size, 0);
	assert_pattern(leftover, 8, 1);
	assert_string_equal(fi_cq_strerror(a->cq, entry.prov_errno, entry.err_data, NULL, 0),
			    fi_strerror(FI_ECANCELED));
}

TEST(error_details_stay_in_the_callers_buffer, PLAIN)
{
	PAIR(a, b);
	struct region region = expose(b, 8);
	void *details = blank(4);
	struct fi_cq_err_entry entry = {.err_data = details, .err_data_size = 4};
	char *text = blank(200);

	region.key += 1000;
	WRITE(a, b, &region, 0, blank(8), 8);
	UNTIL(fi_cq_read(a->cq, text, 1) == -FI_EAVAIL);
	GIVES(fi_cq_readerr(a->cq, &entry, 0), 1);
	assert_true(entry.err_data_size <= 4);
	assert_true(!entry.err_data_size || entry.err_data == details);
	assert_true(*fi_cq_strerror(a->cq, entry.prov_errno, entry.err_data, text, 200));
	assert_true(*text);
	assert_true(*fi_cq_strerror(a->cq, entry.prov_errno, NULL, NULL, 0));
}

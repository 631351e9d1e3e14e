#include "tests/api/support/support.h"

#define EXCHANGE_TAG 0x7e57e57e57e57e57

const uint64_t both_kinds[2] = {UNTAGGED, 0x8000000100000002};

uint64_t kind_flag(uint64_t tag)
{
	return tag == UNTAGGED ? FI_MSG : FI_TAGGED;
}

bool read_completion(struct fid_cq *cq, struct completion *completion)
{
	/* An error entry starts with the fields of every other format. */
	*completion = (struct completion){.source = FI_ADDR_NOTAVAIL};
	ssize_t count = fi_cq_readfrom(cq, &completion->entry, 1, &completion->source);

	if (count == -FI_EAGAIN)
		return false;
	if (count == -FI_EAVAIL) {
		count = fi_cq_readerr(cq, &completion->entry, 0);
		assert_true(completion->entry.err > 0);
	}
	assert_code(count, 1);
	return true;
}

struct completion next_in(struct fid_cq *cq)
{
	struct completion completion;

	while (!read_completion(cq, &completion))
		progress();
	return completion;
}

struct completion outcome(struct peer *peer, void *op_context)
{
	for (size_t i = 0; i < peer->early_count; i++) {
		const struct completion found = peer->early[i];

		if (found.entry.op_context != op_context)
			continue;
		memmove(&peer->early[i], &peer->early[i + 1],
			(--peer->early_count - i) * sizeof(found));
		return found;
	}
	for (;;) {
		const struct completion next = next_in(peer->cq);

		if (next.entry.op_context == op_context)
			return next;
		if (peer->early_count % 1024 == 0)
			peer->early =
				reallocarray(peer->early, peer->early_count + 1024, sizeof(next));
		if (!peer->early)
			abort();
		peer->early[peer->early_count++] = next;
	}
}

struct fi_cq_err_entry outcome_of(struct peer *peer, void *op_context, int error)
{
	const struct fi_cq_err_entry entry = outcome(peer, op_context).entry;

	assert_code(-entry.err, -error);
	return entry;
}

void assert_no_completion(struct peer *peer)
{
	struct completion stray;

	if (peer->early_count)
		stray = peer->early[0];
	else if (!read_completion(peer->cq, &stray))
		return;
	fail_msg("a stray completion has context %p, flags %#llx and error %d",
		 stray.entry.op_context, (unsigned long long)stray.entry.flags, stray.entry.err);
}

static ssize_t try_message(struct fid_ep *ep, fi_addr_t address, const struct message *message,
			   bool sending)
{
	const struct iovec whole = {message->data, message->size};
	const struct fi_msg_tagged tagged = {
		.msg_iov = message->parts ? message->parts : &whole,
		.iov_count = message->parts ? message->part_count : 1,
		.addr = address,
		.tag = message->tag,
		.ignore = message->ignore,
		.context = message->context ? message->context
			   : sending	    ? SENT
					    : RECEIVED,
		.data = message->cq_data,
	};
	const struct fi_msg plain = {tagged.msg_iov, NULL,	     tagged.iov_count,
				     address,	     tagged.context, tagged.data};

	if (message->tag == UNTAGGED)
		return (sending ? fi_sendmsg : fi_recvmsg)(ep, &plain, message->flags);
	return (sending ? fi_tsendmsg : fi_trecvmsg)(ep, &tagged, message->flags);
}

ssize_t try_send(struct fid_ep *ep, fi_addr_t to, const struct message *message)
{
	return try_message(ep, to, message, true);
}

ssize_t try_receive(struct fid_ep *ep, fi_addr_t from, const struct message *message)
{
	return try_message(ep, from, message, false);
}

/* POST, without moving the mark away from the test. */
#define RETRY(call)                                                                                \
	do {                                                                                       \
		ssize_t posted;                                                                    \
		while ((posted = (call)) == -FI_EAGAIN)                                            \
			progress();                                                                \
		assert_code(posted, 0);                                                            \
	} while (0)

void post_send(struct peer *peer, const struct peer *to, const struct message *message)
{
	RETRY(try_send(peer->ep, address_of(peer, to), message));
}

void post_receive(struct peer *peer, const struct peer *from, const struct message *message)
{
	RETRY(try_receive(peer->ep, from ? address_of(peer, from) : FI_ADDR_UNSPEC, message));
}

void exchange(struct peer *from, struct peer *to, size_t size)
{
	struct message message = {blank(size), size, .flags = FI_COMPLETION, .context = &message};
	const void *received = message.data;

	message.tag = to->info->caps & FI_TAGGED ? EXCHANGE_TAG : UNTAGGED;
	post_receive(to, NULL, &message);
	message.data = patterned(size, size);
	message.context = &message.data + 1;
	post_send(from, to, &message);
	assert_int_equal(outcome_of(to, &message, 0).len, size);
	outcome_of(from, message.context, 0);
	assert_pattern(received, size, size);
}

struct region expose_memory(struct peer *peer, void *data, size_t size, uint64_t access)
{
	struct region region = {.data = data};

	assert_code(fi_mr_reg(peer->domain, data, size, access, 0, ++peer->next_key, 0, &region.mr,
			      NULL),
		    0);
	own(peer, &region.mr->fid);
	region.key = fi_mr_key(region.mr);
	if (peer->info->domain_attr->mr_mode & (FI_MR_VIRT_ADDR | MR_BASIC))
		region.address = (uintptr_t)data;
	return region;
}

struct region expose(struct peer *peer, size_t size)
{
	return expose_memory(peer, blank(size), size, REMOTE_ACCESS);
}

static void post_rma(struct peer *peer, const struct peer *target, const struct access *access,
		     ssize_t (*call)(struct fid_ep *, const struct fi_msg_rma *, uint64_t))
{
	const struct fi_msg_rma message = {
		.msg_iov = &(struct iovec){access->data, access->size},
		.iov_count = 1,
		.addr = address_of(peer, target),
		.rma_iov = &(struct fi_rma_iov){access->region->address + access->offset,
						access->size, access->region->key},
		.rma_iov_count = 1,
		.context = access->context ? access->context : SENT,
		.data = access->cq_data,
	};

	RETRY(call(peer->ep, &message, access->flags));
}

void post_write(struct peer *peer, const struct peer *target, const struct access *access)
{
	post_rma(peer, target, access, fi_writemsg);
}

void post_read(struct peer *peer, const struct peer *target, const struct access *access)
{
	post_rma(peer, target, access, fi_readmsg);
}

void post_add(struct peer *peer, const struct peer *target, uint64_t *old,
	      const struct access *access)
{
	const size_t count = access->size / sizeof(uint64_t);
	const struct fi_msg_atomic message = {
		.msg_iov = &(struct fi_ioc){access->data, count},
		.iov_count = 1,
		.addr = address_of(peer, target),
		.rma_iov = &(struct fi_rma_ioc){access->region->address + access->offset, count,
						access->region->key},
		.rma_iov_count = 1,
		.datatype = FI_UINT64,
		.op = FI_SUM,
		.context = access->context ? access->context : SENT,
		.data = access->cq_data,
	};
	struct fi_ioc result = {old, count};

	RETRY(old ? fi_fetch_atomicmsg(peer->ep, &message, &result, NULL, 1, access->flags)
		  : fi_atomicmsg(peer->ep, &message, access->flags));
}

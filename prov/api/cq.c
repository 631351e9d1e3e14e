#include "api/cq.h"

#include <stdio.h>
#include <stdlib.h>

#include "api/unsupported.h"
#include "base/checkers.h"
#include "base/copy.h"

/* Every format is a prefix of the tagged one. */
OL_INLINE ssize_t take_entries(struct ol_api_cq *cq, char *entries, size_t count,
			       fi_addr_t *sources, size_t entry_size)
{
	size_t taken = 0;

	for (const struct ol_cqe *cqe; (cqe = ol_cq_first(&cq->queue));) {
		if (ol_unlikely(cqe->error))
			return taken ? (ssize_t)taken : -FI_EAVAIL;
		if (taken == count)
			return (ssize_t)taken;
			/* Word by word, for the reason given at ol_cq_complete. */
#pragma GCC unroll 6
		for (size_t at = 0; at < entry_size; at += sizeof(uint64_t))
			ol_copy_word(entries + taken * entry_size + at,
				     (const char *)&cqe->entry + at);
		if (sources)
			sources[taken] = cqe->source;
		ol_cq_pop(&cq->queue);
		taken++;
	}
	if (taken)
		return (ssize_t)taken;
	return ol_unlikely(atomic_load_explicit(&cq->queue.overrun, memory_order_relaxed))
		       ? -FI_EAVAIL
		       : -FI_EAGAIN;
}

static void begin_reading(struct ol_api_cq *cq)
{
	if (ol_atomics_are_unseen())
		ol_baton_take(&cq->progress->baton);
	else if (cq->shared)
		pthread_mutex_lock(&cq->reader);
}

static void end_reading(struct ol_api_cq *cq)
{
	if (ol_atomics_are_unseen())
		ol_baton_give(&cq->progress->baton);
	else if (cq->shared)
		pthread_mutex_unlock(&cq->reader);
}

static OL_NOINLINE ssize_t take_any(struct ol_api_cq *cq, void *entries, size_t count,
				    fi_addr_t *sources)
{
	if (count && !entries)
		return ol_fail(FI_EINVAL, "fi_cq_read needs a buffer for its entries");
	begin_reading(cq);
	const ssize_t result = take_entries(cq, entries, count, sources, cq->entry_size);
	end_reading(cq);
	return result;
}

OL_INLINE ssize_t read_entries(struct ol_api_cq *cq, void *entries, size_t count,
			       fi_addr_t *sources)
{
	if (!ol_cq_has_events(&cq->queue) || ol_unlikely(!count)) {
		ol_progress_poll(cq->progress);
		if (!ol_cq_has_events(&cq->queue) &&
		    ol_likely(!atomic_load_explicit(&cq->queue.overrun, memory_order_relaxed)))
			return -FI_EAGAIN;
	}
	if (ol_unlikely(cq->shared || sources || !entries))
		return take_any(cq, entries, count, sources);
	if (cq->entry_size == sizeof(struct fi_cq_tagged_entry))
		return take_entries(cq, entries, count, NULL, sizeof(struct fi_cq_tagged_entry));
	if (cq->entry_size == sizeof(struct fi_cq_entry))
		return take_entries(cq, entries, count, NULL, sizeof(struct fi_cq_entry));
	return take_any(cq, entries, count, NULL);
}

static ssize_t read_cq(struct fid_cq *fid, void *entries, size_t count)
{
	return read_entries(ol_api_cq(&fid->fid), entries, count, NULL);
}

static ssize_t read_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
	return read_entries(ol_api_cq(&fid->fid), entries, count, sources);
}

/* Before API 1.5 the entry ends at err_data; after 1.19 its last field is preset by the caller. */
static void give_error(struct ol_api_cq *cq, const struct ol_cqe *cqe,
		       struct fi_cq_err_entry *entry)
{
	const bool sized = ol_api_version(cq->waitable.domain) >= FI_VERSION(1, 5);
	struct ol_err_data *err_data = cqe->error == FI_ETRUNC ? NULL : cqe->err_data;

	memcpy(entry, &cqe->entry, sizeof(cqe->entry));
	entry->olen = cqe->error == FI_ETRUNC ? cqe->excess : 0;
	entry->err = cqe->error;
	/* The sign of prov_errno tells fi_cq_strerror whether err_data holds text. */
	const bool has_text = err_data && cqe->error != FI_EADDRNOTAVAIL;
	entry->prov_errno = has_text ? cqe->error : -cqe->error;
	free(cq->lent);
	cq->lent = err_data;
	if (sized && entry->err_data_size && entry->err_data) {
		/* Programs that want no err_data pass an entry that they never initialised. */
		entry->err_data_size = err_data ? ol_min(entry->err_data_size, err_data->size) : 0;
		if (err_data)
			memcpy(entry->err_data, err_data->bytes, entry->err_data_size);
		if (has_text)
			((char *)entry->err_data)[entry->err_data_size - 1] = '\0';
		return;
	}
	entry->err_data = err_data ? err_data->bytes : NULL;
	if (sized)
		entry->err_data_size = err_data ? err_data->size : 0;
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct ol_api_cq *cq = ol_api_cq(&fid->fid);
	ssize_t result = 1;

	if (!entry)
		return ol_fail(FI_EINVAL, "fi_cq_readerr needs an entry");
	begin_reading(cq);
	const struct ol_cqe *cqe = ol_cq_first(&cq->queue);

	if (cqe && cqe->error) {
		give_error(cq, cqe, entry);
		ol_cq_pop(&cq->queue);
	} else if (!cqe && atomic_exchange(&cq->queue.overrun, false)) {
		give_error(cq, &(struct ol_cqe){.error = FI_EOVERRUN}, entry);
	} else {
		result = -FI_EAGAIN;
	}
	end_reading(cq);
	return result;
}

/* A blocking wait. fi_cq_signal ends every wait that began before the signal was noticed. */
struct wait {
	struct ol_api_cq *cq;
	unsigned heard;
};

static struct wait begin_wait(struct ol_api_cq *cq)
{
	return (struct wait){cq, atomic_load(&cq->signals_heard)};
}

static bool is_ready(void *argument)
{
	const struct wait *wait = argument;

	return ol_cq_has_events(&wait->cq->queue) || atomic_load(&wait->cq->queue.overrun) ||
	       atomic_load(&wait->cq->signals) != wait->heard;
}

static bool hear_signal(const struct wait *wait)
{
	const unsigned signals = atomic_load(&wait->cq->signals);

	if (signals != wait->heard)
		atomic_store(&wait->cq->signals_heard, signals);
	return signals != wait->heard;
}

static bool has_news(struct ol_waitable *waitable)
{
	struct wait wait = begin_wait(ol_container_of(waitable, struct ol_api_cq, waitable));

	return hear_signal(&wait) || is_ready(&wait);
}

/* A threshold is only a hint, so the first entry ends the wait. */
static ssize_t wait_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
			 const void *condition, int timeout)
{
	struct ol_api_cq *cq = ol_api_cq(&fid->fid);
	struct wait wait = begin_wait(cq);
	const uint64_t deadline = ol_deadline(timeout);
	ssize_t result = -FI_EAGAIN;

	if (cq->waitable.kind == FI_WAIT_NONE)
		return ol_fail(FI_EINVAL, "fi_cq_sread needs a queue with a wait object");
	while (result == -FI_EAGAIN && !ol_wait_until(&cq->waitable, is_ready, &wait, deadline)) {
		result = take_any(cq, entries, count, sources);
		if (result == -FI_EAGAIN && hear_signal(&wait))
			break;
	}
	return result;
}

static ssize_t wait_cq(struct fid_cq *fid, void *entries, size_t count, const void *condition,
		       int timeout)
{
	return wait_from(fid, entries, count, NULL, condition, timeout);
}

static int signal_cq(struct fid_cq *fid)
{
	struct ol_api_cq *cq = ol_api_cq(&fid->fid);

	if (cq->waitable.kind == FI_WAIT_NONE)
		return ol_fail(FI_EINVAL, "fi_cq_signal needs a queue with a wait object");
	atomic_fetch_add(&cq->signals, 1);
	ol_waitlist_signal(&cq->queue.waitlist);
	return 0;
}

static const char *describe_error(struct fid_cq *fid, int error, const void *data, char *buffer,
				  size_t length)
{
	const bool is_text = data && error > 0 && *(const char *)data;
	const char *text = is_text ? data : fi_strerror(abs(error));

	if (!buffer || !length)
		return text;
	snprintf(buffer, length, "%s", text);
	return buffer;
}

static int control_cq(struct fid *fid, int command, void *argument)
{
	return ol_waitable_control(&ol_api_cq(fid)->waitable, command, argument);
}

static int close_cq(struct fid *fid)
{
	struct ol_api_cq *cq = ol_api_cq(fid);
	const int error = ol_check_unused(&cq->users, "a completion queue");

	if (error)
		return error;
	ol_waitable_close(&cq->waitable);
	ol_cq_destroy(&cq->queue);
	pthread_mutex_destroy(&cq->reader);
	atomic_fetch_sub(&cq->waitable.domain->users, 1);
	free(cq->lent);
	free(cq);
	return 0;
}

static struct fi_ops fid_ops = OL_FID_OPS(close_cq, OL_UNSUPPORTED, control_cq);

static struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = read_cq,
	.readfrom = read_from,
	.readerr = read_error,
	.sread = wait_cq,
	.sreadfrom = wait_from,
	.signal = signal_cq,
	.strerror = describe_error,
};

int ol_cq_open(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **opened,
	       void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct ol_domain *domain = ol_domain(fid);

	if (!attr || !opened)
		return ol_fail(FI_EINVAL, "fi_cq_open needs attributes and a place for its result");
	if ((size_t)attr->format >= ol_count_of(entry_sizes) ||
	    (size_t)attr->wait_cond > FI_CQ_COND_THRESHOLD)
		return ol_fail(FI_EINVAL, "fi_cq_open: unknown format or wait condition");
	int error = ol_check_flags(attr->flags, FI_AFFINITY, "fi_cq_open");
	if (error)
		return error;
	struct ol_api_cq *cq = calloc(1, sizeof(*cq));
	if (!cq)
		return ol_fail_system(ENOMEM, "open a completion queue");
	cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, &fid_ops}, &cq_ops};
	cq->progress = &domain->proto.progress;
	cq->entry_size = entry_sizes[attr->format];
	cq->shared = domain->shared_queues || ol_atomics_are_unseen();
	error = ol_cq_init(&cq->queue, cq->progress);
	if (!error && (error = ol_waitable_open(&cq->waitable, domain, &cq->queue.waitlist,
						attr->wait_obj, has_news)))
		ol_cq_destroy(&cq->queue);
	if (error) {
		free(cq);
		return error;
	}
	pthread_mutex_init(&cq->reader, NULL);
	atomic_fetch_add(&domain->users, 1);
	error = ol_waitable_join(&cq->waitable, &cq->fid.fid, attr->wait_set);
	if (error)
		close_cq(&cq->fid.fid);
	else
		*opened = &cq->fid;
	return error;
}

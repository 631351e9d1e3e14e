#include "api/cntr.h"

#include <stdlib.h>

#include "api/trigger.h"
#include "api/unsupported.h"
#include "base/checkers.h"

struct goal {
	struct ol_counter *counter;
	uint64_t threshold;
	uint64_t errors;
};

struct ol_cntr *ol_cntr_check(const struct ol_domain *domain, struct fid *fid)
{
	if (fid && fid->fclass == FI_CLASS_CNTR && ol_cntr(fid)->waitable.domain == domain)
		return ol_cntr(fid);
	ol_warn("a counter of the same domain is needed");
	return NULL;
}

/* Tells ThreadSanitizer that the operations behind a value that was just read came first. */
static void show_order(struct ol_cntr *cntr)
{
	if (ol_unlikely(ol_atomics_are_unseen())) {
		ol_domain_enter(cntr->waitable.domain);
		ol_domain_leave(cntr->waitable.domain);
	}
}

static uint64_t read_word(struct fid_cntr *fid, const _Atomic uint64_t *word)
{
	ol_progress_poll(ol_cntr(&fid->fid)->counter.waitlist.progress);
	const uint64_t value = atomic_load_explicit(word, memory_order_acquire);

	show_order(ol_cntr(&fid->fid));
	return value;
}

static uint64_t read_value(struct fid_cntr *fid)
{
	return read_word(fid, &ol_cntr(&fid->fid)->counter.value);
}

static uint64_t read_errors(struct fid_cntr *fid)
{
	return read_word(fid, &ol_cntr(&fid->fid)->counter.errors);
}

static int change(struct fid_cntr *fid, bool errors, bool add, uint64_t value)
{
	struct ol_cntr *cntr = ol_cntr(&fid->fid);
	_Atomic uint64_t *word = errors ? &cntr->counter.errors : &cntr->counter.value;

	ol_domain_enter(cntr->waitable.domain);
	const uint64_t before = atomic_load(word);
	const uint64_t after = value + (add ? before : 0);

	atomic_store(word, after);
	cntr->correction += before - after + (before != after);
	ol_counter_changed(&cntr->counter);
	ol_domain_leave(cntr->waitable.domain);
	return 0;
}

static int add_value(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, true, value);
}

static int set_value(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, false, value);
}

static int add_errors(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, true, value);
}

static int set_errors(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, false, value);
}

static bool is_reached(void *argument)
{
	const struct goal *goal = argument;

	return atomic_load(&goal->counter->value) >= goal->threshold ||
	       atomic_load(&goal->counter->errors) != goal->errors;
}

/* Without a wait object it polls, which fabtests relies on. */
static int wait_for(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct ol_cntr *cntr = ol_cntr(&fid->fid);
	struct goal goal = {&cntr->counter, threshold, atomic_load(&cntr->counter.errors)};
	const uint64_t deadline = ol_deadline(timeout);
	int error;

	do
		error = ol_wait_until(&cntr->waitable, is_reached, &goal, deadline);
	while (error == -FI_EINTR);
	show_order(cntr);
	if (error)
		return error;
	return atomic_load(&cntr->counter.value) < threshold &&
			       atomic_load(&cntr->counter.errors) != goal.errors
		       ? -FI_EAVAIL
		       : 0;
}

static bool has_news(struct ol_waitable *waitable)
{
	struct ol_cntr *cntr = ol_container_of(waitable, struct ol_cntr, waitable);

	ol_domain_enter(waitable->domain);
	const uint64_t stamp = ol_cntr_stamp(cntr);
	const bool changed = stamp != cntr->seen;

	cntr->seen = stamp;
	ol_domain_leave(waitable->domain);
	return changed;
}

static int control_cntr(struct fid *fid, int command, void *argument)
{
	uint64_t *flags = argument;

	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return ol_waitable_control(&ol_cntr(fid)->waitable, command, argument);
	if (!flags)
		return ol_fail(FI_EINVAL, "fi_control needs an argument");
	/* libfabric defines no flag for a counter. */
	if (command == FI_GETOPSFLAG)
		*flags = 0;
	return ol_check_flags(*flags, 0, "a counter");
}

static int close_cntr(struct fid *fid)
{
	struct ol_cntr *cntr = ol_cntr(fid);
	struct ol_domain *domain = cntr->waitable.domain;
	const int error = ol_check_unused(&cntr->users, "a counter");

	if (error)
		return error;
	ol_triggers_forget_counter(domain, &cntr->counter);
	ol_waitable_close(&cntr->waitable);
	ol_waitlist_destroy(&cntr->counter.waitlist);
	atomic_fetch_sub(&domain->users, 1);
	free(cntr);
	return 0;
}

static struct fi_ops fid_ops = OL_FID_OPS(close_cntr, OL_UNSUPPORTED, control_cntr);

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = read_value,
	.readerr = read_errors,
	.add = add_value,
	.set = set_value,
	.wait = wait_for,
	.adderr = add_errors,
	.seterr = set_errors,
};

int ol_cntr_open(struct fid_domain *fid, struct fi_cntr_attr *attr, struct fid_cntr **opened,
		 void *context)
{
	struct ol_domain *domain = ol_domain(fid);

	if (!attr || !opened)
		return ol_fail(FI_EINVAL,
			       "fi_cntr_open needs attributes and a place for its result");
	if (attr->events != FI_CNTR_EVENTS_COMP)
		return ol_fail(FI_ENOSYS, "a counter counts only FI_CNTR_EVENTS_COMP");
	int error = ol_check_flags(attr->flags, 0, "fi_cntr_open");
	if (error)
		return error;
	struct ol_cntr *cntr = calloc(1, sizeof(*cntr));
	if (!cntr)
		return ol_fail_system(ENOMEM, "open a counter");
	cntr->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &fid_ops}, &cntr_ops};
	ol_counter_init(&cntr->counter, &domain->proto.progress);
	error = ol_waitable_open(&cntr->waitable, domain, &cntr->counter.waitlist, attr->wait_obj,
				 has_news);
	if (error) {
		free(cntr);
		return error;
	}
	atomic_fetch_add(&domain->users, 1);
	error = ol_waitable_join(&cntr->waitable, &cntr->fid.fid, attr->wait_set);
	if (error)
		close_cntr(&cntr->fid.fid);
	else
		*opened = &cntr->fid;
	return error;
}

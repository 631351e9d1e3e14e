/* A counter, as the application sees it. */
#ifndef OL_API_CNTR_H
#define OL_API_CNTR_H

#include "api/wait.h"
#include "proto/obj/counter.h"

struct ol_cntr {
	struct fid_cntr fid;
	struct ol_counter counter;
	atomic_uint users;
	/* These two are under the baton. */
	uint64_t correction; /* keeps the stamp rising when the application sets the counter */
	uint64_t seen;	     /* the stamp when fi_trywait last looked */
	struct ol_waitable waitable;
};

static inline struct ol_cntr *ol_cntr(struct fid *fid)
{
	return ol_container_of(fid, struct ol_cntr, fid.fid);
}

static inline struct ol_cntr *ol_cntr_of(struct ol_counter *counter)
{
	return ol_container_of(counter, struct ol_cntr, counter);
}

/* With the baton. Rises with every change, also one that brings back an earlier value. */
static inline uint64_t ol_cntr_stamp(const struct ol_cntr *cntr)
{
	return atomic_load(&cntr->counter.value) + atomic_load(&cntr->counter.errors) +
	       cntr->correction;
}

/* NULL, with a warning, unless `fid` is a counter of this domain. */
struct ol_cntr *ol_cntr_check(const struct ol_domain *domain, struct fid *fid);

#endif

/* An address vector. Maps and tables alike give out indices from 0, as MPICH expects. */
#ifndef OL_API_AV_H
#define OL_API_AV_H

#include "api/domain.h"
#include "api/shared_av.h"

struct ol_av {
	struct fid_av fid;
	struct ol_domain *domain;
	atomic_uint users;
	unsigned context_bits; /* at the top of an fi_addr_t */
	struct ol_av_table av_table;
	struct ol_shared_av *shared; /* NULL unless it has a name */
};

/* With the baton, before an address is used: another process may have inserted it. */
static inline void ol_av_catch_up(struct ol_av *av)
{
	if (ol_unlikely(av->shared))
		ol_shared_av_catch_up(av->shared, &av->av_table);
}

static inline struct ol_av *ol_av(struct fid *fid)
{
	return ol_container_of(fid, struct ol_av, fid.fid);
}

static inline fi_addr_t ol_av_index(const struct ol_av *av, fi_addr_t address)
{
	return address & (UINT64_MAX >> av->context_bits);
}

static inline unsigned ol_av_context(const struct ol_av *av, fi_addr_t address)
{
	return av->context_bits ? (unsigned)(address >> (64 - av->context_bits)) : 0;
}

#endif

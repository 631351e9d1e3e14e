/* A completion queue, as the application sees it. */
#ifndef OL_API_CQ_H
#define OL_API_CQ_H

#include "api/wait.h"
#include "proto/obj/cq.h"

struct ol_api_cq {
	struct fid_cq fid;
	struct ol_progress *progress;
	struct ol_cq queue;
	size_t entry_size;
	bool shared;
	pthread_mutex_t reader; /* if `shared` */
	atomic_uint signals;
	atomic_uint signals_heard; /* a signal that no wait has noticed ends the next one */
	atomic_uint users;
	struct ol_err_data *lent; /* the last error's err_data */
	struct ol_waitable waitable;
};

static inline struct ol_api_cq *ol_api_cq(struct fid *fid)
{
	return ol_container_of(fid, struct ol_api_cq, fid.fid);
}

#endif

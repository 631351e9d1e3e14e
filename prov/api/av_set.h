/* An AV set: an ordered subset of an address vector. */
#ifndef OL_API_AV_SET_H
#define OL_API_AV_SET_H

#include <rdma/fi_collective.h>

#include "api/av.h"

struct ol_av_set {
	struct fid_av_set fid;
	struct ol_av *av;
	uint32_t *addresses;
	uint32_t count;
	uint32_t room;
	uint64_t *present; /* a bit for each address */
	size_t present_words;
	size_t key_length;
	uint8_t key[];
};

int ol_av_set_open(struct fid_av *fid, struct fi_av_set_attr *attr, struct fid_av_set **opened,
		   void *context);

/* NULL unless it is one of onload's. */
struct ol_av_set *ol_av_set(const struct fid_av_set *fid);

#endif

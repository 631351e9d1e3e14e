/* A domain, as the protocols see it: what its endpoints share under one baton. */
#ifndef OL_PROTO_CORE_DOMAIN_H
#define OL_PROTO_CORE_DOMAIN_H

#include "base/pool.h"
#include "base/table.h"
#include "engine/progress.h"

#define OL_EAGER_MAX (8 * OL_KIB) /* the longest message that is sent in one frame */
#define OL_INJECT_MAX OL_EAGER_MAX
#define OL_SHORT_ACCESS_MAX 256 /* the longest one-sided operation on the short path */
#define OL_POOLED_COPY_MAX 512	/* a longer copy of an inject is from malloc */
#define OL_LENGTH_MAX ((size_t)INT64_MAX)
#define OL_ATOMIC_LENGTH_MAX (1024 * OL_MIB)
#define OL_JOB_KEY_SIZE 32
/* Up to this length a transfer is copied even from registered memory. */
#define OL_DESCRIPTOR_USE_ABOVE (8 * OL_KIB)

struct ol_proto_domain {
	struct ol_progress progress;
	struct ol_pool receives;
	struct ol_pool ops;
	struct ol_pool arrivals;
	struct ol_pool inject_copies;
	size_t copied_bytes;   /* of injects, in copies from malloc */
	uint64_t next_copy_at; /* when another is allowed, past the limit on those */
	size_t op_count;
	uint64_t op_serial;
	struct ol_list eps;
	unsigned ep_count;
	bool one_caller;

	struct ol_region *regions;
	struct ol_region *last_region;
	struct ol_table descriptors; /* of all regions, with a device */
	uint64_t region_serial;
	atomic_bool has_descriptors;   /* or has had; it is read without the baton */
	struct ol_list region_users;   /* operations that are still working on a region */
	struct ol_list closed_regions; /* see rma/closed.h */
	bool provider_keys;
	bool virtual_addresses;

	struct ol_device *devices[OL_RAILS_MAX]; /* by rail; NULL past the last */
	/*
	 * For regions: the first rail's first device, even once that is replaced. NULL without one.
	 */
	struct ol_device *device;
	struct ol_timer reopen_timer;
	struct ol_work_item reopen;
	bool has_adapter; /* whether or not it can be used */
	struct ol_settings settings;
	uint8_t job_key[OL_JOB_KEY_SIZE];
	bool has_job_key;
};

#endif

/* Memory regions. Local buffers need none, but a descriptor spares a transfer its registration. */
#include <stdlib.h>

#include "api/cntr.h"
#include "api/info.h"
#include "api/unsupported.h"
#include "proto/rma/region.h"

/* Applications pass capabilities as access, and only the remote ones mean anything here. */
#define ACCESS_FLAGS (OL_CLASS_CAPS | OL_ACCESS_CAPS | FI_SEND | FI_RECV | FI_COLLECTIVE)

#define BASE_MR_OFFSET 96 /* in struct fi_mr_attr, from libfabric 2.0 */

struct ol_mr {
	struct fid_mr fid;
	struct ol_domain *domain;
	struct ol_region region;
};

static struct ol_mr *mr_of(struct fid *fid)
{
	return ol_container_of(fid, struct ol_mr, fid.fid);
}

static int close_mr(struct fid *fid)
{
	struct ol_mr *mr = mr_of(fid);

	ol_control_begin(mr->domain);
	ol_region_close(&mr->domain->proto, &mr->region);
	ol_control_end(mr->domain);
	if (mr->region.counter)
		atomic_fetch_sub(&ol_cntr_of(mr->region.counter)->users, 1);
	atomic_fetch_sub(&mr->domain->users, 1);
	free(mr);
	return 0;
}

static int bind_mr(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ol_mr *mr = mr_of(fid);

	/* A region belongs to its domain, so every endpoint has it already. */
	if (other && other->fclass != FI_CLASS_CNTR)
		return other->fclass == FI_CLASS_EP || other->fclass == FI_CLASS_SEP ||
				       other->fclass == FI_CLASS_RX_CTX
			       ? 0
			       : ol_fail(FI_EINVAL, "a region binds counters and endpoints only");
	struct ol_cntr *cntr = ol_cntr_check(mr->domain, other);
	if (!cntr)
		return -FI_EINVAL;
	if (flags != FI_REMOTE_WRITE)
		return ol_fail(FI_EBADFLAGS, "a region's counter counts FI_REMOTE_WRITE only");
	ol_control_begin(mr->domain);
	const int error = ol_region_bind(&mr->domain->proto, &mr->region, &cntr->counter);

	ol_control_end(mr->domain);
	if (!error)
		atomic_fetch_add(&cntr->users, 1);
	return error;
}

/* A raw key is the key's own bytes. */
static int give_raw_key(const struct ol_mr *mr, const struct fi_mr_raw_attr *raw)
{
	if (!raw || !raw->key_size || !raw->base_addr)
		return ol_fail(FI_EINVAL, "fi_mr_raw_attr needs places for its results");
	const bool fits = raw->raw_key && *raw->key_size >= sizeof(mr->region.key);

	*raw->key_size = sizeof(mr->region.key);
	if (!fits)
		return -FI_ETOOSMALL;
	memcpy(raw->raw_key, &mr->region.key, sizeof(mr->region.key));
	*raw->base_addr = mr->domain->proto.virtual_addresses ? (uintptr_t)mr->region.memory : 0;
	return ol_check_flags(raw->flags, 0, "fi_mr_raw_attr");
}

int ol_mr_map_raw(const struct fi_mr_map_raw *request)
{
	if (!request || !request->key || !request->raw_key ||
	    request->key_size != sizeof(*request->key))
		return ol_fail(FI_EINVAL, "fi_mr_map_raw needs a raw key of 8 bytes");
	memcpy(request->key, request->raw_key, request->key_size);
	return ol_check_flags(request->flags, 0, "fi_mr_map_raw");
}

static int control_mr(struct fid *fid, int command, void *argument)
{
	if (command == FI_GET_RAW_MR)
		return give_raw_key(mr_of(fid), argument);
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static struct fi_ops fid_ops = OL_FID_OPS(close_mr, bind_mr, control_mr);

static int register_vector(struct fid *fid, const struct iovec *parts, size_t count,
			   uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
			   struct fid_mr **opened, void *context)
{
	struct ol_domain *domain = ol_container_of(fid, struct ol_domain, fid.fid);
	int error = ol_check_flags(flags, FI_RMA_EVENT, "fi_mr_reg");

	if (error)
		return error;
	if (!opened || count != 1 || !parts || offset)
		return ol_fail(FI_EINVAL, "fi_mr_reg takes one buffer (mr_iov_limit), offset 0 and "
					  "a place for its result");
	if (access & ~ACCESS_FLAGS)
		return ol_fail(FI_EINVAL, "fi_mr_reg does not know the access bits %#llx",
			       (unsigned long long)(access & ~ACCESS_FLAGS));
	if ((uintptr_t)parts->iov_base + parts->iov_len < parts->iov_len)
		return ol_fail(FI_EINVAL,
			       "a region cannot reach past the end of the address space");
	struct ol_mr *mr = malloc(sizeof(*mr));
	if (!mr)
		return ol_fail_system(ENOMEM, "register memory");
	mr->domain = domain;
	mr->region = (struct ol_region){
		.key = key,
		.memory = parts->iov_base,
		.length = parts->iov_len,
		.access = access,
		.counted = (flags | (domain->mr_mode & FI_MR_RMA_EVENT ? 0 : domain->caps)) &
			   FI_RMA_EVENT,
	};
	ol_control_begin(domain);
	error = ol_region_open(&domain->proto, &mr->region);
	ol_control_end(domain);
	if (error) {
		free(mr);
		return error;
	}
	mr->fid = (struct fid_mr){{FI_CLASS_MR, context, &fid_ops},
				  (void *)(uintptr_t)mr->region.descriptor.entry.key,
				  mr->region.key};
	atomic_fetch_add(&domain->users, 1);
	*opened = &mr->fid;
	return 0;
}

static int register_buffer(struct fid *fid, const void *buffer, size_t length, uint64_t access,
			   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **opened,
			   void *context)
{
	const struct iovec part = {(void *)buffer, length};

	return register_vector(fid, &part, 1, access, offset, key, flags, opened, context);
}

static int register_attributes(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
			       struct fid_mr **opened)
{
	const uint32_t version = ol_api_version(ol_container_of(fid, struct ol_domain, fid.fid));

	if (!attr)
		return ol_fail(FI_EINVAL, "fi_mr_regattr needs attributes");
	/* The structure has the size that the application's headers gave it. */
	if (version >= FI_VERSION(1, 10) && attr->iface != FI_HMEM_SYSTEM)
		return ol_fail(FI_ENOSYS, "device memory is not supported");
	if (version >= FI_VERSION(2, 0) && *(void *const *)((const char *)attr + BASE_MR_OFFSET))
		return ol_fail(FI_ENOSYS, "a region cannot have a base_mr");
	if (version >= FI_VERSION(1, 5) && attr->auth_key_size)
		return ol_fail(FI_EINVAL, "a region takes no auth_key; see FI_ONLOAD_JOB_KEY");
	return register_vector(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
			       attr->requested_key, flags, opened, attr->context);
}

struct fi_ops_mr ol_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = register_buffer,
	.regv = register_vector,
	.regattr = register_attributes,
};

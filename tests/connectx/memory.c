/* The adapter's access to its clients' memory, and the keys that guard it. */
#include "tests/connectx/adapter.h"

bool dma_read(const struct context *context, uint64_t address, void *to, size_t length)
{
	const struct iovec remote = {(void *)(uintptr_t)address, length};

	return process_vm_readv(context->pid, &(struct iovec){to, length}, 1, &remote, 1, 0) ==
	       (ssize_t)length;
}

bool dma_write(const struct context *context, uint64_t address, const void *from, size_t length)
{
	const struct iovec remote = {(void *)(uintptr_t)address, length};

	return process_vm_writev(context->pid, &(struct iovec){(void *)from, length}, 1, &remote, 1,
				 0) == (ssize_t)length;
}

static bool allows(const struct mkey *mkey, const struct qp *qp, uint32_t key, uint64_t address,
		   uint64_t length, unsigned access)
{
	return mkey && mkey->valid && mkey->key == key &&
	       mkey->object.uses[0] == qp->object.uses[0] && (mkey->access & access) == access &&
	       address - mkey->iova <= mkey->length &&
	       length <= mkey->length - (address - mkey->iova);
}

uint64_t key_translate(const struct qp *qp, uint32_t key, uint64_t address, uint64_t length,
		       unsigned access)
{
	const struct mkey *window = object_find(key >> 8, MW);

	if (window) {
		if (!allows(window, qp, key, address, length, access) ||
		    window->qpn != qp->object.handle)
			return 0;
		address += window->address - window->iova;
		key = window->region_key;
		access = 0;
	}
	const struct mkey *region = object_find(key >> 8, MR);

	return allows(region, qp, key, address, length, access)
		       ? region->address + (address - region->iova)
		       : 0;
}

bool pieces_copy(const struct qp *qp, const struct piece *pieces, unsigned count, uint64_t offset,
		 char *data, size_t length, bool scatter)
{
	const struct context *context = qp->object.context;

	for (const struct piece *piece = pieces; length && piece < pieces + count; piece++) {
		if (offset >= piece->length) {
			offset -= piece->length;
			continue;
		}
		const size_t part = ol_min(length, piece->length - offset);
		const uint64_t address = key_translate(qp, piece->key, piece->address + offset,
						       part, scatter ? IBV_ACCESS_LOCAL_WRITE : 0);

		if (!address || !(scatter ? dma_write(context, address, data, part)
					  : dma_read(context, address, data, part)))
			return false;
		data += part;
		length -= part;
		offset = 0;
	}
	return !length;
}

unsigned pieces_parse(const struct mlx5_wqe_data_seg *segments, size_t count, struct piece *pieces,
		      uint64_t *length)
{
	unsigned parsed = 0;

	for (; parsed < ol_min(count, PIECES_MAX); parsed++) {
		const struct mlx5_wqe_data_seg *segment = &segments[parsed];

		if (be32toh(segment->lkey) == MLX5_INVALID_LKEY)
			break;
		/* The adapter reads a count of 0 as 2 GiB. */
		pieces[parsed] = (struct piece){be64toh(segment->addr),
						be32toh(segment->byte_count) ?: 1U << 31,
						be32toh(segment->lkey)};
		*length += pieces[parsed].length;
	}
	return parsed;
}

static bool bind_window(struct mkey *window, const struct qp *qp,
			const struct mlx5_wqe_mkey_context_seg *fields)
{
	const struct mlx5_wqe_umr_klm_seg *range = (const void *)(fields + 1);
	const unsigned flags = fields->access_flags;
	const unsigned access =
		(flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ
									: 0) |
		(flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE
									 : 0);

	if (window->valid || be64toh(fields->len) != be32toh(range->byte_count) ||
	    !key_translate(qp, be32toh(range->mkey), be64toh(range->address), be64toh(fields->len),
			   IBV_ACCESS_MW_BIND |
				   (access & IBV_ACCESS_REMOTE_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0)))
		return false;
	window->valid = true;
	window->access = access;
	window->iova = be64toh(fields->start_addr);
	window->length = be64toh(fields->len);
	window->address = be64toh(range->address);
	window->region_key = be32toh(range->mkey);
	return true;
}

/* A UMR request names its window by the key's index, and sets the key's low byte. */
bool window_update(const struct qp *qp, const struct request *request)
{
	const struct mlx5_wqe_umr_ctrl_seg *control = request->operands;
	const struct mlx5_wqe_mkey_context_seg *fields = (const void *)(control + 1);
	struct mkey *window = object_find(be32toh(request->immediate) >> 8, MW);
	struct device *device = qp->object.context->device;

	if (!window || window->object.uses[0] != qp->object.uses[0] || device->set.bind_fails ||
	    ((control->flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN) &&
	     window->qpn != qp->object.handle))
		return false;
	if (fields->free) {
		window->valid = false;
		device->count.invalidations++;
	} else if (bind_window(window, qp, fields)) {
		device->count.binds++;
	} else {
		return false;
	}
	window->key = window->object.handle << 8 | (be32toh(fields->qpn_mkey) & 0xff);
	window->qpn = be32toh(fields->qpn_mkey) >> 8;
	return true;
}

bool window_invalidate(const struct qp *qp, uint32_t key)
{
	struct mkey *window = object_find(key >> 8, MW);
	struct device *device = qp->object.context->device;

	if (!window || !window->valid || window->key != key || window->qpn != qp->object.handle ||
	    device->set.send_inv_fails)
		return false;
	window->valid = false;
	window->qpn = PSN_MASK;
	device->count.remote_invalidations++;
	return true;
}

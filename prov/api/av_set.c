#include "api/av_set.h"

#include <stdlib.h>

#include "api/unsupported.h"
#include "base/copy.h"

#define KEY_LENGTH_MAX 256
#define SET_FLAGS                                                                                  \
	(FI_UNIVERSE | FI_BARRIER_SET | FI_BROADCAST_SET | FI_ALLTOALL_SET | FI_ALLREDUCE_SET |    \
	 FI_ALLGATHER_SET | FI_REDUCE_SCATTER_SET | FI_REDUCE_SET | FI_SCATTER_SET |               \
	 FI_GATHER_SET)

static bool has(const struct ol_av_set *set, fi_addr_t address)
{
	return address / 64 < set->present_words &&
	       (set->present[address / 64] >> address % 64 & 1);
}

static bool make_room(struct ol_av_set *set, uint32_t address)
{
	if (set->count == set->room) {
		uint32_t *grown = reallocarray(set->addresses, 2 * set->room + 16, sizeof(*grown));

		if (!grown)
			return false;
		set->addresses = grown;
		set->room = 2 * set->room + 16;
	}
	if (address / 64 >= set->present_words) {
		const size_t words = address / 32 + 1;
		uint64_t *grown = reallocarray(set->present, words, sizeof(*grown));

		if (!grown)
			return false;
		memset(grown + set->present_words, 0,
		       (words - set->present_words) * sizeof(*grown));
		set->present = grown;
		set->present_words = words;
	}
	return true;
}

static int append(struct ol_av_set *set, uint32_t address)
{
	if (!make_room(set, address))
		return ol_fail_system(ENOMEM, "grow an AV set");
	set->addresses[set->count++] = address;
	set->present[address / 64] |= UINT64_C(1) << address % 64;
	return 0;
}

/* Takes out the addresses whose bit has been cleared. */
static void close_gaps(struct ol_av_set *set)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < set->count; i++)
		if (has(set, set->addresses[i]))
			set->addresses[kept++] = set->addresses[i];
	set->count = kept;
}

static void clear_bit(struct ol_av_set *set, fi_addr_t address)
{
	set->present[address / 64] &= ~(UINT64_C(1) << address % 64);
}

/* Adds the vector's addresses within a range. */
static int append_range(struct ol_av_set *set, fi_addr_t first, fi_addr_t last, uint64_t stride)
{
	struct ol_av *av = set->av;
	int error = 0;

	ol_control_enter(av->domain);
	ol_av_catch_up(av);
	for (fi_addr_t at = first; !error && at <= last && at < av->av_table.count;
	     at += ol_min(stride, UINT32_MAX))
		if (ol_av_table_name(&av->av_table, at))
			error = append(set, (uint32_t)at);
	ol_control_leave(av->domain);
	return error;
}

static int insert(struct fid_av_set *fid, fi_addr_t address)
{
	struct ol_av_set *set = ol_av_set(fid);
	const uint32_t before = set->count;

	if (has(set, address))
		return ol_fail(FI_EINVAL, "address %lld is in the set already", (long long)address);
	const int error = append_range(set, address, address, 1);

	if (error || set->count > before)
		return error;
	return ol_fail(FI_EINVAL, "address %lld is not in the address vector", (long long)address);
}

static int remove_address(struct fid_av_set *fid, fi_addr_t address)
{
	struct ol_av_set *set = ol_av_set(fid);

	if (!has(set, address))
		return ol_fail(FI_EINVAL, "address %lld is not in the set", (long long)address);
	clear_bit(set, address);
	close_gaps(set);
	return 0;
}

static int check_other(const struct ol_av_set *set, const struct ol_av_set *other)
{
	return other && other->av == set->av
		       ? 0
		       : ol_fail(FI_EINVAL, "both sets must be of one address vector");
}

static int unite(struct fid_av_set *fid, const struct fid_av_set *other_fid)
{
	struct ol_av_set *set = ol_av_set(fid);
	const struct ol_av_set *other = ol_av_set(other_fid);
	int error = check_other(set, other);

	for (uint32_t i = 0; !error && i < other->count; i++)
		if (!has(set, other->addresses[i]))
			error = append(set, other->addresses[i]);
	return error;
}

static int keep_if(struct ol_av_set *set, const struct ol_av_set *other, bool in_other)
{
	const int error = check_other(set, other);

	for (uint32_t i = 0; !error && i < set->count; i++)
		if (has(other, set->addresses[i]) != in_other)
			clear_bit(set, set->addresses[i]);
	close_gaps(set);
	return error;
}

static int intersect(struct fid_av_set *fid, const struct fid_av_set *other)
{
	return keep_if(ol_av_set(fid), ol_av_set(other), true);
}

static int subtract(struct fid_av_set *fid, const struct fid_av_set *other)
{
	return keep_if(ol_av_set(fid), ol_av_set(other), false);
}

/* A join involves only the new group's members, so this address only asks for that kind of join. */
static int give_address(struct fid_av_set *fid, fi_addr_t *address)
{
	if (!address)
		return ol_fail(FI_EINVAL, "fi_av_set_addr needs a place for its result");
	*address = (uintptr_t)fid;
	return 0;
}

static int close_set(struct fid *fid)
{
	struct ol_av_set *set = ol_container_of(fid, struct ol_av_set, fid.fid);

	atomic_fetch_sub(&set->av->users, 1);
	free(set->addresses);
	free(set->present);
	free(set);
	return 0;
}

static struct fi_ops fid_ops = OL_FID_OPS(close_set, OL_UNSUPPORTED, OL_UNSUPPORTED);

static struct fi_ops_av_set set_ops = {
	.size = sizeof(struct fi_ops_av_set),
	.set_union = unite,
	.intersect = intersect,
	.diff = subtract,
	.insert = insert,
	.remove = remove_address,
	.addr = give_address,
};

struct ol_av_set *ol_av_set(const struct fid_av_set *fid)
{
	return fid && fid->fid.ops == &fid_ops ? ol_container_of(fid, struct ol_av_set, fid) : NULL;
}

static int check_attributes(const struct fi_av_set_attr *attr, const void *opened)
{
	if (!attr || !opened)
		return ol_fail(FI_EINVAL, "fi_av_set needs attributes and a place for its result");
	if (attr->comm_key_size > KEY_LENGTH_MAX || (attr->comm_key_size && !attr->comm_key))
		return ol_fail(FI_EINVAL, "comm_key is NULL or longer than %d bytes",
			       KEY_LENGTH_MAX);
	if (!(attr->flags & FI_UNIVERSE) && attr->start_addr != FI_ADDR_NOTAVAIL &&
	    (attr->end_addr < attr->start_addr ||
	     (!attr->stride && attr->end_addr > attr->start_addr)))
		return ol_fail(FI_EINVAL, "a range of addresses needs a stride, and an end that is "
					  "not before its start");
	return ol_check_flags(attr->flags, SET_FLAGS, "fi_av_set");
}

int ol_av_set_open(struct fid_av *fid, struct fi_av_set_attr *attr, struct fid_av_set **opened,
		   void *context)
{
	int error = check_attributes(attr, opened);

	if (error)
		return error;
	struct ol_av_set *set = calloc(1, sizeof(*set) + attr->comm_key_size);

	if (!set)
		return ol_fail_system(ENOMEM, "make an AV set");
	set->fid = (struct fid_av_set){{FI_CLASS_AV_SET, context, &fid_ops}, &set_ops};
	set->av = ol_av(&fid->fid);
	set->key_length = attr->comm_key_size;
	ol_copy_bytes(set->key, attr->comm_key, set->key_length);
	atomic_fetch_add(&set->av->users, 1);
	if (attr->flags & FI_UNIVERSE)
		error = append_range(set, 0, FI_ADDR_NOTAVAIL, 1);
	else
		error = append_range(set, attr->start_addr, attr->end_addr,
				     ol_max(attr->stride, 1));
	if (error)
		close_set(&set->fid.fid);
	else
		*opened = &set->fid;
	return error;
}

#include "proto/rma/region.h"

#include <inttypes.h>

#include "base/checkers.h"
#include "link/verbs/verbs.h"
#include "proto/rma/closed.h"

struct ol_region *ol_region_find(struct ol_proto_domain *domain, uint64_t key)
{
	struct ol_region *region = domain->last_region;

	if (!region || region->key != key)
		HASH_FIND(hh, domain->regions, &key, sizeof(key), region);
	return domain->last_region = region;
}

/* Provider keys come with FI_MR_ALLOCATED. Without that promise pinned pages could go stale. */
static bool may_pin(const struct ol_proto_domain *domain)
{
	return domain->provider_keys && domain->virtual_addresses;
}

static struct ol_reg *expose(const struct ol_proto_domain *domain, const struct ol_region *region)
{
	const unsigned access = (region->access & FI_REMOTE_READ ? OL_REG_REMOTE_READ : 0) |
				(region->access & FI_REMOTE_WRITE ? OL_REG_REMOTE_WRITE : 0);

	if (!domain->device || !access || !region->memory || !region->length)
		return NULL;
	struct ol_reg *reg = (may_pin(domain) ? ol_device_expose : ol_device_expose_on_demand)(
		domain->device, region->memory, region->length, access);

	if (reg && (access & OL_REG_REMOTE_WRITE))
		ol_mark_initialised(region->memory, region->length);
	return reg;
}

void ol_region_expose_late(struct ol_proto_domain *domain, struct ol_region *region)
{
	bool was_engine;

	if (region->reg || region->tried)
		return;
	region->tried = true;
	ol_progress_unlock(&domain->progress, &was_engine);
	struct ol_reg *reg = expose(domain, region);
	ol_progress_relock(&domain->progress, was_engine);
	region->reg = reg;
}

static uint64_t draw_key(const struct ol_region *region)
{
	uint64_t key = ol_random();

	if (region->reg && region->reg->remote_key)
		return ol_native_key(region->reg->remote_key, (uint16_t)key);
	while (ol_key_is_native(key) || key == FI_KEY_NOTAVAIL)
		key = ol_random();
	return key;
}

static int add(struct ol_proto_domain *domain, struct ol_region *region)
{
	if (domain->provider_keys) {
		do
			region->key = draw_key(region);
		while (ol_region_find(domain, region->key));
	} else if (!(region->access & (FI_REMOTE_READ | FI_REMOTE_WRITE))) {
		/* No peer can name it, so its key need not be unique. */
		return 0;
	} else if (ol_region_find(domain, region->key)) {
		return ol_fail(FI_ENOKEY, "key %#" PRIx64 " is in use", region->key);
	}
	HASH_ADD(hh, domain->regions, key, sizeof(region->key), region);
	return ol_hash_added(region) ? 0 : ol_fail_system(ENOMEM, "register memory");
}

/* The factor is odd, so no two regions ever get the same value, and none gets 0. */
static void add_descriptor(struct ol_proto_domain *domain, struct ol_region *region)
{
	region->descriptor = (struct ol_descriptor){
		.entry.key = ++domain->region_serial * 0x9e3779b97f4a7c15,
		.memory = {region->memory, region->length},
	};
	if (!domain->device || !region->memory || region->length <= OL_DESCRIPTOR_USE_ABOVE)
		return;
	ol_table_add(&domain->descriptors, &region->descriptor.entry);
	atomic_store_explicit(&domain->has_descriptors, true, memory_order_relaxed);
}

int ol_region_open(struct ol_proto_domain *domain, struct ol_region *region)
{
	if (may_pin(domain) && !region->counted)
		region->reg = expose(domain, region);
	ol_baton_take(&domain->progress.baton);
	const int error = add(domain, region);
	if (!error)
		add_descriptor(domain, region);
	ol_baton_give(&domain->progress.baton);
	if (error && region->reg)
		ol_device_withdraw(domain->device, region->reg);
	return error;
}

/*
 * Ends the operations that are using a region, and returns how many it found. One that is busy
 * outlasts the call.
 */
static unsigned end_users(struct ol_proto_domain *domain, const struct ol_region *region)
{
	unsigned found = 0;

	ol_list_for_each_safe(node, &domain->region_users) {
		struct ol_op *op = ol_container_of(node, struct ol_op, target.node);

		for (unsigned i = 0; i < op->region_count; i++) {
			if (op->target.regions[i] == region) {
				found++;
				ol_op_finish(op, FI_EACCES);
				break;
			}
		}
	}
	return found;
}

/* Peers then ask again, instead of breaking their connection with an rkey that has ended. */
static void revoke_rkeys(struct ol_proto_domain *domain)
{
	ol_list_for_each(node, &domain->eps) {
		ol_for_each_peer(peer, ol_container_of(node, struct ol_proto_ep, node)) {
			if (peer->session.has_asked_rkeys)
				ol_send_control(peer, OL_RKEY_REVOKE, 0, 0);
			peer->session.has_asked_rkeys = false;
		}
	}
}

int ol_region_bind(struct ol_proto_domain *domain, struct ol_region *region,
		   struct ol_counter *counter)
{
	struct ol_reg *uncounted = NULL;

	ol_baton_take(&domain->progress.baton);
	const bool binds =
		!region->counter && !(domain->provider_keys && ol_key_is_native(region->key));

	if (binds)
		region->counter = counter;
	/* Peers may have an rkey with which they send no OL_WRITTEN, so it must stop working. */
	if (binds && region->reg && !region->counted) {
		uncounted = region->reg;
		region->reg = NULL;
		region->tried = false;
		revoke_rkeys(domain);
	}
	ol_baton_give(&domain->progress.baton);
	if (uncounted)
		ol_device_withdraw(domain->device, uncounted);
	return binds ? 0
		     : ol_fail(FI_EINVAL,
			       "a region takes one counter, and needs FI_RMA_EVENT for it");
}

void ol_region_close(struct ol_proto_domain *domain, struct ol_region *region)
{
	ol_baton_take(&domain->progress.baton);
	if (ol_hash_added(region))
		HASH_DEL(domain->regions, region);
	domain->last_region = NULL;
	ol_table_remove(&domain->descriptors, &region->descriptor.entry);
	if (region->reg && region->counter)
		ol_closed_region_keep(
			domain, (struct ol_range){region->reg->iova, region->length, region->key},
			region->counter);
	if (region->asked_for)
		revoke_rkeys(domain);
	while (end_users(domain, region)) {
		ol_baton_give(&domain->progress.baton);
		ol_progress_poll(&domain->progress);
		ol_baton_take(&domain->progress.baton);
	}
	ol_baton_give(&domain->progress.baton);
	if (region->descriptor.reg)
		ol_device_withdraw(domain->device, region->descriptor.reg);
	if (region->reg)
		ol_device_withdraw(domain->device, region->reg);
}

bool ol_regions_resolve(struct ol_proto_domain *domain, const struct ol_range *ranges,
			unsigned count, uint64_t access, struct ol_target *target)
{
	ol_vector_clear(&target->memory);
	target->region_count = 0;
	for (const struct ol_range *range = ranges; range < ranges + count; range++) {
		struct ol_region *region = ol_region_find(domain, range->key);

		/* As on an adapter, an empty range needs no region. */
		if (!region && !range->length)
			continue;
		if (!region || (region->access & access) != access)
			return false;
		const uint64_t offset = ol_region_offset(domain, region, range->address);

		if (range->length && !ol_region_covers(region, offset, range->length))
			return false;
		ol_vector_add(&target->memory, (void *)((uintptr_t)region->memory + offset),
			      range->length);
		target->regions[target->region_count++] = region;
	}
	return true;
}

void ol_regions_hold(struct ol_op *op, const struct ol_target *target)
{
	op->request.local = target->memory;
	op->length = target->memory.length;
	op->region_count = (uint8_t)target->region_count;
	memcpy(op->target.regions, target->regions, sizeof(op->target.regions));
	if (op->region_count)
		ol_list_append(&op->peer->ep->domain->region_users, &op->target.node);
}

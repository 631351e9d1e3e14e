#include "proto/obj/av_table.h"

#include <stdlib.h>

#include "base/log.h"

#define CAPACITY_MAX (1U << 30)

void ol_av_table_destroy(struct ol_av_table *av_table)
{
	free(av_table->ids);
	free(av_table->entries);
	free(av_table->buckets);
}

static uint32_t *bucket_of(const struct ol_av_table *av_table, uint64_t incarnation)
{
	/* Takes the top bits of the product, since those depend on every bit of the incarnation. */
	return &av_table->buckets[incarnation * 0x9e3779b97f4a7c15 >>
				  (64 - __builtin_ctz(av_table->capacity))];
}

static void link_entry(struct ol_av_table *av_table, uint32_t index)
{
	uint32_t *bucket = bucket_of(av_table, av_table->entries[index].name.incarnation);

	av_table->entries[index].next = *bucket;
	*bucket = index + 1;
}

static fi_addr_t default_id(const struct ol_av_table *av_table, fi_addr_t address)
{
	return av_table->needs_ids ? FI_ADDR_NOTAVAIL : address;
}

static bool resize_ids(struct ol_av_table *av_table, uint32_t capacity)
{
	fi_addr_t *ids = reallocarray(av_table->ids, capacity, sizeof(*ids));

	if (!ids)
		return false;
	for (uint32_t index = 0; !av_table->ids && index < av_table->count; index++)
		ids[index] = default_id(av_table, index);
	av_table->ids = ids;
	return true;
}

int ol_av_table_set_id(struct ol_av_table *av_table, fi_addr_t address, fi_addr_t id)
{
	if (!av_table->ids && !resize_ids(av_table, av_table->capacity))
		return ol_fail_system(ENOMEM, "keep an address's user id");
	av_table->ids[address] = id;
	return 0;
}

fi_addr_t ol_av_table_id(const struct ol_av_table *av_table, fi_addr_t address)
{
	return av_table->ids ? av_table->ids[address] : default_id(av_table, address);
}

/* Doubles the table, which has no vacant entry. */
static int grow(struct ol_av_table *av_table)
{
	const uint32_t capacity = av_table->capacity ? 2 * av_table->capacity : 64;

	if (capacity > CAPACITY_MAX)
		return ol_fail(FI_ENOSPC, "an address vector holds %u addresses", CAPACITY_MAX);
	uint32_t *buckets = !av_table->ids || resize_ids(av_table, capacity)
				    ? calloc(capacity, sizeof(*buckets))
				    : NULL;
	void *entries =
		buckets ? reallocarray(av_table->entries, capacity, sizeof(*av_table->entries))
			: NULL;
	if (!entries) {
		free(buckets);
		return ol_fail_system(ENOMEM, "grow an address vector");
	}
	free(av_table->buckets);
	av_table->buckets = buckets;
	av_table->entries = entries;
	av_table->capacity = capacity;
	for (uint32_t index = 0; index < av_table->count; index++)
		link_entry(av_table, index);
	return 0;
}

fi_addr_t ol_av_table_find(const struct ol_av_table *av_table, uint64_t incarnation)
{
	uint32_t next = av_table->capacity ? *bucket_of(av_table, incarnation) : 0;

	while (next && av_table->entries[next - 1].name.incarnation != incarnation)
		next = av_table->entries[next - 1].next;
	return next ? next - 1 : FI_ADDR_NOTAVAIL;
}

const struct ol_av_table_entry *ol_av_table_search(struct ol_av_table *av_table,
						   uint64_t incarnation)
{
	fi_addr_t address = ol_av_table_find(av_table, incarnation);

	if (address == FI_ADDR_NOTAVAIL && av_table->refresh) {
		av_table->refresh(av_table);
		address = ol_av_table_find(av_table, incarnation);
	}
	return address == FI_ADDR_NOTAVAIL ? NULL : &av_table->entries[address];
}

int ol_av_table_insert(struct ol_av_table *av_table, const struct ol_name *name, fi_addr_t *address)
{
	struct ol_av_table_entry entry = {.insertions = 1};
	uint32_t index = av_table->lowest_vacancy;

	entry.name = ol_name_without_secret(name, &entry.secret);
	*address = ol_av_table_find(av_table, entry.name.incarnation);
	if (*address != FI_ADDR_NOTAVAIL) {
		av_table->entries[*address].insertions++;
		/*
		 * A name that was first inserted from FI_SOURCE_ERR has no secret, so a later
		 * insertion may add it.
		 */
		if (entry.secret.start)
			av_table->entries[*address].secret = entry.secret;
		return 0;
	}
	if (av_table->vacancies) {
		while (av_table->entries[index].insertions)
			index++;
		av_table->vacancies--;
	} else {
		const int error = av_table->count == av_table->capacity ? grow(av_table) : 0;

		if (error)
			return error;
		index = av_table->count++;
	}
	av_table->lowest_vacancy = index + 1;
	av_table->entries[index] = entry;
	if (av_table->ids)
		av_table->ids[index] = default_id(av_table, index);
	link_entry(av_table, index);
	*address = index;
	return 0;
}

bool ol_av_table_remove(struct ol_av_table *av_table, fi_addr_t address)
{
	struct ol_av_table_entry *entry = &av_table->entries[address];
	uint32_t *next = bucket_of(av_table, entry->name.incarnation);

	if (--entry->insertions)
		return false;
	while (*next != address + 1)
		next = &av_table->entries[*next - 1].next;
	*next = entry->next;
	av_table->vacancies++;
	av_table->lowest_vacancy = ol_min(av_table->lowest_vacancy, address);
	return true;
}

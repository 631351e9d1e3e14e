#include "proto/obj/av_table.h"

#include <stdlib.h>

#include "base/log.h"

#define CAPACITY_MAX (1U << 30)

void ol_directory_destroy(struct ol_directory *directory)
{
	free(directory->entries);
	free(directory->buckets);
}

static uint32_t *bucket_of(const struct ol_directory *directory, uint64_t incarnation)
{
	/* The top of the product, which every bit of the incarnation reaches. */
	return &directory->buckets[incarnation * 0x9e3779b97f4a7c15 >>
				   (64 - __builtin_ctz(directory->capacity))];
}

static void link_entry(struct ol_directory *directory, uint32_t index)
{
	uint32_t *bucket = bucket_of(directory, directory->entries[index].name.incarnation);

	directory->entries[index].next = *bucket;
	*bucket = index + 1;
}

/* Only when there is no vacancy. */
static int grow(struct ol_directory *directory)
{
	const uint32_t capacity = directory->capacity ? 2 * directory->capacity : 64;

	if (capacity > CAPACITY_MAX)
		return ol_fail(FI_ENOSPC, "an address vector holds %u addresses", CAPACITY_MAX);
	uint32_t *buckets = calloc(capacity, sizeof(*buckets));
	void *entries =
		buckets ? reallocarray(directory->entries, capacity, sizeof(*directory->entries))
			: NULL;
	if (!entries) {
		free(buckets);
		return ol_fail_system(ENOMEM, "grow an address vector");
	}
	free(directory->buckets);
	directory->buckets = buckets;
	directory->entries = entries;
	directory->capacity = capacity;
	for (uint32_t index = 0; index < directory->count; index++)
		link_entry(directory, index);
	return 0;
}

fi_addr_t ol_directory_find(const struct ol_directory *directory, uint64_t incarnation)
{
	uint32_t next = directory->capacity ? *bucket_of(directory, incarnation) : 0;

	while (next && directory->entries[next - 1].name.incarnation != incarnation)
		next = directory->entries[next - 1].next;
	return next ? next - 1 : FI_ADDR_NOTAVAIL;
}

const struct ol_directory_entry *ol_directory_search(struct ol_directory *directory,
						     uint64_t incarnation)
{
	fi_addr_t address = ol_directory_find(directory, incarnation);

	if (address == FI_ADDR_NOTAVAIL && directory->refresh) {
		directory->refresh(directory);
		address = ol_directory_find(directory, incarnation);
	}
	return address == FI_ADDR_NOTAVAIL ? NULL : &directory->entries[address];
}

int ol_directory_insert(struct ol_directory *directory, const struct ol_name *name,
			fi_addr_t *address)
{
	struct ol_directory_entry entry = {.insertions = 1};
	uint32_t index = directory->lowest_vacancy;

	entry.name = ol_name_without_secret(name, &entry.secret);
	*address = ol_directory_find(directory, entry.name.incarnation);
	if (*address != FI_ADDR_NOTAVAIL) {
		directory->entries[*address].insertions++;
		/* The first insertion may have been of a name from FI_SOURCE_ERR, which has none.
		 */
		if (entry.secret.start)
			directory->entries[*address].secret = entry.secret;
		return 0;
	}
	if (directory->vacancies) {
		while (directory->entries[index].insertions)
			index++;
		directory->vacancies--;
	} else {
		const int error = directory->count == directory->capacity ? grow(directory) : 0;

		if (error)
			return error;
		index = directory->count++;
	}
	directory->lowest_vacancy = index + 1;
	directory->entries[index] = entry;
	link_entry(directory, index);
	*address = index;
	return 0;
}

bool ol_directory_remove(struct ol_directory *directory, fi_addr_t address)
{
	struct ol_directory_entry *entry = &directory->entries[address];
	uint32_t *next = bucket_of(directory, entry->name.incarnation);

	if (--entry->insertions)
		return false;
	while (*next != address + 1)
		next = &directory->entries[*next - 1].next;
	*next = entry->next;
	directory->vacancies++;
	directory->lowest_vacancy = ol_min(directory->lowest_vacancy, address);
	return true;
}

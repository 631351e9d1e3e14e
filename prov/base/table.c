#include "base/table.h"

#include <stdlib.h>

#define BUCKETS_LEAST 16

void ol_table_init(struct ol_table *table)
{
	*table = (struct ol_table){.buckets = &table->first_bucket};
}

void ol_table_destroy(struct ol_table *table)
{
	if (table->mask)
		free(table->buckets);
}

static void link_entry(struct ol_entry **bucket, struct ol_entry *entry)
{
	entry->next = *bucket;
	*bucket = entry;
}

static void grow(struct ol_table *table)
{
	const size_t count = ol_max(2 * ((size_t)table->mask + 1), BUCKETS_LEAST);
	struct ol_entry **buckets = calloc(count, sizeof(struct ol_entry *));

	if (!buckets)
		return;
	for (size_t i = 0; i <= table->mask; i++) {
		while (table->buckets[i]) {
			struct ol_entry *entry = table->buckets[i];

			table->buckets[i] = entry->next;
			link_entry(&buckets[entry->key & (count - 1)], entry);
		}
	}
	ol_table_destroy(table);
	table->buckets = buckets;
	table->mask = (uint32_t)(count - 1);
}

void ol_table_add(struct ol_table *table, struct ol_entry *entry)
{
	if (table->count++ > table->mask)
		grow(table);
	link_entry(&table->buckets[entry->key & table->mask], entry);
}

void ol_table_remove(struct ol_table *table, struct ol_entry *entry)
{
	struct ol_entry **at = &table->buckets[entry->key & table->mask];

	while (*at && *at != entry)
		at = &(*at)->next;
	if (*at) {
		*at = entry->next;
		table->count--;
	}
}

struct ol_entry *ol_table_from(const struct ol_table *table, size_t bucket)
{
	for (; bucket <= table->mask; bucket++)
		if (table->buckets[bucket])
			return table->buckets[bucket];
	return NULL;
}

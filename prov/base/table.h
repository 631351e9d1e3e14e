/*
 * A hash table for keys whose low bits are random, such as peers' ids. uthash is not used because
 * its handle would add 56 bytes to each peer.
 */
#ifndef OL_BASE_TABLE_H
#define OL_BASE_TABLE_H

#include "base/compiler.h"

struct ol_entry {
	struct ol_entry *next; /* in its bucket */
	uint64_t key;
};

/* It points into itself, so it must not be moved. */
struct ol_table {
	struct ol_entry **buckets;
	uint32_t mask;
	uint32_t count;
	struct ol_entry *first_bucket;
};

void ol_table_init(struct ol_table *table);
void ol_table_destroy(struct ol_table *table);

/* The key is set, and no other entry has it. Without memory, the chains just get longer. */
void ol_table_add(struct ol_table *table, struct ol_entry *entry);

/* Does nothing if the entry is not there. */
void ol_table_remove(struct ol_table *table, struct ol_entry *entry);

/* The first entry in this bucket or a later one, or NULL. */
struct ol_entry *ol_table_from(const struct ol_table *table, size_t bucket);

OL_INLINE struct ol_entry *ol_table_bucket(const struct ol_table *table, uint64_t key)
{
	return table->buckets[key & table->mask];
}

OL_INLINE struct ol_entry *ol_table_find(const struct ol_table *table, uint64_t key)
{
	struct ol_entry *entry = ol_table_bucket(table, key);

	while (entry && ol_unlikely(entry->key != key))
		entry = entry->next;
	return entry;
}

static inline struct ol_entry *ol_table_next(const struct ol_table *table,
					     const struct ol_entry *entry)
{
	return entry->next ? entry->next : ol_table_from(table, (entry->key & table->mask) + 1);
}

/* The object whose member `entry` this is; NULL for NULL. */
static inline void *ol_entry_owner(struct ol_entry *entry, size_t offset)
{
	return entry ? (char *)entry - offset : NULL;
}

#define ol_entry_of(pointer, type) ((type *)ol_entry_owner(pointer, offsetof(type, entry)))

/* In no particular order. The body must neither add nor remove. */
#define ol_table_for_each(type, item, table)                                                       \
	for (__typeof__(type) *(item) = ol_entry_of(ol_table_from(table, 0), type); (item);        \
	     (item) = ol_entry_of(ol_table_next(table, &(item)->entry), type))

#endif

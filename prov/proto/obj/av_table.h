/* An address vector's names, by index and by incarnation. Used with the baton. */
#ifndef OL_PROTO_OBJ_AV_TABLE_H
#define OL_PROTO_OBJ_AV_TABLE_H

#include <rdma/fabric.h>

#include "link/name.h"

/*
 * The table has its own hashing, because uthash's handle alone would double the size of an entry.
 */
struct ol_av_table_entry {
	struct ol_name name; /* without its secret */
	struct ol_secret secret;
	uint32_t insertions; /* 0: vacant */
	uint32_t next;	     /* in its bucket, plus one */
};

struct ol_av_table {
	struct ol_av_table_entry *entries;
	uint32_t *buckets; /* as many as `capacity`; each an index plus one */
	uint32_t count;	   /* no higher index has been used */
	uint32_t capacity; /* 0 or a power of two */
	uint32_t vacancies;
	uint32_t lowest_vacancy; /* none lies below this */
	/* What completions give for an address, if not itself. As many as `capacity`, or NULL. */
	fi_addr_t *ids;
	bool needs_ids; /* an address that has been given none is shown as FI_ADDR_NOTAVAIL */
	/* Optional: takes in the names that other processes have inserted. */
	void (*refresh)(struct ol_av_table *av_table);
};

void ol_av_table_destroy(struct ol_av_table *av_table);

/*
 * Gives the lowest vacant index, or the name's own if it is there already. It may hold its secret.
 */
int ol_av_table_insert(struct ol_av_table *av_table, const struct ol_name *name,
		       fi_addr_t *address);

/* Undoes one insertion of a valid address. True if that was its last. */
bool ol_av_table_remove(struct ol_av_table *av_table, fi_addr_t address);

/* FI_ADDR_NOTAVAIL if there is none. */
fi_addr_t ol_av_table_find(const struct ol_av_table *av_table, uint64_t incarnation);

/* Finds an entry, and refreshes the table before it gives up. NULL if there is none. */
const struct ol_av_table_entry *ol_av_table_search(struct ol_av_table *av_table,
						   uint64_t incarnation);

/* Both are for a valid address. */
int ol_av_table_set_id(struct ol_av_table *av_table, fi_addr_t address, fi_addr_t id);
fi_addr_t ol_av_table_id(const struct ol_av_table *av_table, fi_addr_t address);

/* NULL if the address is not in use. */
static inline const struct ol_name *ol_av_table_name(const struct ol_av_table *av_table,
						     fi_addr_t address)
{
	return address < av_table->count && av_table->entries[address].insertions
		       ? &av_table->entries[address].name
		       : NULL;
}

#endif

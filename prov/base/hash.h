/* uthash, set up to report a failed allocation instead of calling exit. Include it only so. */
#ifndef OL_BASE_HASH_H
#define OL_BASE_HASH_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* After HASH_ADD: false if memory ran out and the item is not in the table. */
#define ol_hash_added(item) ((item)->hh.tbl != NULL)

#endif

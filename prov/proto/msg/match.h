/*
 * Matches receives with messages; the oldest eligible entry always wins.
 *
 * An MPI's receives ignore some tag bits, so hashing only exact tags would hash none of them.
 * Instead receives are grouped by shape (the bits that they ignore, and whether they name a
 * source), and a search takes one lookup for each shape in use. Programs use two or three.
 * In a short queue, nothing is hashed while messages come in the order of their receives.
 */
#ifndef OL_PROTO_MSG_MATCH_H
#define OL_PROTO_MSG_MATCH_H

#include "base/list.h"

#define OL_ANY_SOURCE 0
#define OL_POSTED_SHAPES 8     /* receives of further shapes are searched in order */
#define OL_UNEXPECTED_SHAPES 3 /* likewise */
#define OL_HASH_BATCH 1024

struct ol_pattern {
	uint64_t tag;
	uint64_t ignore;
	uint64_t source; /* an incarnation, or OL_ANY_SOURCE */
};

struct ol_shape {
	uint64_t tag_mask;
	uint64_t source_mask;
};

/* Each bucket is in order of age. */
struct ol_buckets {
	struct ol_list *heads;
	size_t mask;
};

struct ol_posted {
	struct ol_list chain; /* in a bucket, or in `shapeless` */
	struct ol_list order;
	struct ol_pattern pattern;
	uint64_t serial; /* 0 until it is hashed */
	unsigned shape;
};

struct ol_unexpected {
	struct ol_list order;
	struct ol_list chains[OL_UNEXPECTED_SHAPES];
	uint64_t tag;
	uint64_t source;
};

/* What hashing needs. A server may have thousands of queues that never get this far. */
struct ol_match_tables {
	struct ol_buckets buckets;
	struct ol_shape shapes[OL_POSTED_SHAPES];
	/* Built when a search of a long queue first needs one, and dropped when it empties. */
	struct {
		struct ol_shape shape;
		struct ol_buckets buckets;
	} indexes[OL_UNEXPECTED_SHAPES];
};

struct ol_matcher {
	struct ol_list posted;
	size_t posted_count;
	unsigned posts; /* so far */
	unsigned shape_count;
	uint64_t serial;
	struct ol_match_tables *tables; /* from malloc; without it, all is searched in order */
	/* The last use count is that of `shapeless`. */
	uint32_t shape_uses[OL_POSTED_SHAPES + 1];
	unsigned index_count;
	struct ol_list shapeless;

	struct ol_list unexpected;
	size_t unexpected_count;
};

void ol_matcher_init(struct ol_matcher *matcher);
void ol_matcher_destroy(struct ol_matcher *matcher);
/* Hashes and numbers the receives that were posted since it was last called. */
void ol_matcher_catch_up(struct ol_matcher *matcher);

/* Whether a posted receive may name a source. */
bool ol_matcher_is_directed(struct ol_matcher *matcher);

void ol_match_keep(struct ol_matcher *matcher, struct ol_unexpected *message);
struct ol_unexpected *ol_match_search(struct ol_matcher *matcher, const struct ol_pattern *pattern);
void ol_match_drop(struct ol_matcher *matcher, struct ol_unexpected *message);

OL_INLINE bool ol_pattern_accepts(const struct ol_pattern *pattern, uint64_t tag, uint64_t source)
{
	return !((pattern->tag ^ tag) & ~pattern->ignore) &&
	       (pattern->source == source || pattern->source == OL_ANY_SOURCE);
}

/*
 * Whether to catch up before the next post. A long queue is hashed while its receives are still in
 * the cache, and so that no one lookup holds the baton for milliseconds.
 */
OL_INLINE bool ol_matcher_is_due(const struct ol_matcher *matcher)
{
	return (matcher->posts + 1) % OL_HASH_BATCH == 0 &&
	       matcher->posted_count >= OL_HASH_BATCH / 2;
}

/* `receive->pattern` is set. */
OL_INLINE void ol_match_post(struct ol_matcher *matcher, struct ol_posted *receive)
{
	receive->serial = 0;
	matcher->posted_count++;
	matcher->posts++;
	ol_list_append(&matcher->posted, &receive->order);
}

struct ol_posted *ol_match_lookup(struct ol_matcher *matcher, uint64_t tag, uint64_t source);

/* The oldest of all receives, if it accepts a message. */
OL_INLINE struct ol_posted *ol_match_oldest(struct ol_matcher *matcher, uint64_t tag,
					    uint64_t source)
{
	struct ol_posted *oldest = ol_list_first(&matcher->posted, struct ol_posted, order);

	return matcher->posted_count && ol_pattern_accepts(&oldest->pattern, tag, source) ? oldest
											  : NULL;
}

/* The oldest receive that accepts a message; it stays posted. */
OL_INLINE struct ol_posted *ol_match_find(struct ol_matcher *matcher, uint64_t tag, uint64_t source)
{
	struct ol_posted *oldest = ol_match_oldest(matcher, tag, source);

	return oldest || !matcher->posted_count ? oldest : ol_match_lookup(matcher, tag, source);
}

OL_INLINE void ol_match_unpost(struct ol_matcher *matcher, struct ol_posted *receive)
{
	ol_list_unlink(&receive->order);
	matcher->posted_count--;
	if (receive->serial) {
		ol_list_unlink(&receive->chain);
		matcher->shape_uses[receive->shape]--;
	}
}

#endif

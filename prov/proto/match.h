/*
 * Matches receives with messages; the oldest eligible entry always wins.
 *
 * An MPI's receives ignore some tag bits, so hashing only exact tags would hash none of them.
 * Instead receives are grouped by shape (the bits that they ignore, and whether they name a
 * source), and a search takes one lookup for each shape in use. Programs use two or three.
 */
#ifndef OL_PROTO_MATCH_H
#define OL_PROTO_MATCH_H

#include "base/list.h"

#define OL_ANY_SOURCE 0
#define OL_POSTED_SHAPES 8     /* receives of further shapes are searched in order */
#define OL_UNEXPECTED_SHAPES 3 /* likewise */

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
	uint64_t serial : 60;
	uint64_t shape : 4;
};

struct ol_unexpected {
	struct ol_list order;
	struct ol_list chains[OL_UNEXPECTED_SHAPES];
	uint64_t tag;
	uint64_t source;
};

struct ol_matcher {
	struct ol_list posted;
	size_t posted_count;
	uint64_t serial;
	struct ol_buckets buckets;
	unsigned shape_count;
	/* The last use count is that of `shapeless`. */
	uint32_t shape_uses[OL_POSTED_SHAPES + 1];
	struct ol_shape shapes[OL_POSTED_SHAPES];
	struct ol_list shapeless;

	struct ol_list unexpected;
	size_t unexpected_count;
	/* Built when a search of a long queue first needs one, and dropped when it empties. */
	unsigned index_count;
	struct {
		struct ol_shape shape;
		struct ol_buckets buckets;
	} indexes[OL_UNEXPECTED_SHAPES];
};

int ol_matcher_init(struct ol_matcher *matcher);
void ol_matcher_destroy(struct ol_matcher *matcher);
unsigned ol_matcher_new_shape(struct ol_matcher *matcher, struct ol_shape shape);
OL_COLD void ol_matcher_grow(struct ol_matcher *matcher);

void ol_match_keep(struct ol_matcher *matcher, struct ol_unexpected *message);
struct ol_unexpected *ol_match_search(struct ol_matcher *matcher, const struct ol_pattern *pattern);
void ol_match_drop(struct ol_matcher *matcher, struct ol_unexpected *message);

OL_INLINE bool ol_pattern_accepts(const struct ol_pattern *pattern, uint64_t tag, uint64_t source)
{
	return !((pattern->tag ^ tag) & ~pattern->ignore) &&
	       (pattern->source == source || pattern->source == OL_ANY_SOURCE);
}

OL_INLINE struct ol_shape ol_shape_of(const struct ol_pattern *pattern)
{
	return (struct ol_shape){~pattern->ignore, pattern->source ? UINT64_MAX : 0};
}

OL_INLINE bool ol_same_shape(struct ol_shape a, struct ol_shape b)
{
	return a.tag_mask == b.tag_mask && a.source_mask == b.source_mask;
}

OL_INLINE struct ol_list *ol_bucket(const struct ol_buckets *buckets, struct ol_shape shape,
				    uint64_t tag, uint64_t source)
{
	tag &= shape.tag_mask;
	/* Runs of consecutive tags get neighbouring buckets, which caches reward. */
	const uint64_t rest = (tag >> 6) ^ (tag >> 38) ^ (source & shape.source_mask);

	return &buckets->heads[((rest * 0x9e3779b97f4a7c15 >> 32) + tag) & buckets->mask];
}

/* `receive->pattern` is set. */
OL_INLINE void ol_match_post(struct ol_matcher *matcher, struct ol_posted *receive)
{
	const struct ol_shape shape = ol_shape_of(&receive->pattern);
	unsigned index = 0;

	if (ol_unlikely(++matcher->posted_count > matcher->buckets.mask))
		ol_matcher_grow(matcher);
	while (index < matcher->shape_count && !ol_same_shape(matcher->shapes[index], shape))
		index++;
	if (ol_unlikely(index == matcher->shape_count))
		index = ol_matcher_new_shape(matcher, shape);
	matcher->shape_uses[index]++;
	receive->serial = ++matcher->serial;
	receive->shape = index;
	ol_list_append(&matcher->posted, &receive->order);
	ol_list_append(ol_likely(index < OL_POSTED_SHAPES)
			       ? ol_bucket(&matcher->buckets, shape, receive->pattern.tag,
					   receive->pattern.source)
			       : &matcher->shapeless,
		       &receive->chain);
}

struct ol_posted *ol_match_lookup(struct ol_matcher *matcher, uint64_t tag, uint64_t source);

/* The oldest receive that accepts a message; it stays posted. */
OL_INLINE struct ol_posted *ol_match_find(struct ol_matcher *matcher, uint64_t tag, uint64_t source)
{
	if (!matcher->posted_count)
		return NULL;
	struct ol_posted *oldest = ol_list_first(&matcher->posted, struct ol_posted, order);

	return ol_pattern_accepts(&oldest->pattern, tag, source)
		       ? oldest
		       : ol_match_lookup(matcher, tag, source);
}

OL_INLINE void ol_match_unpost(struct ol_matcher *matcher, struct ol_posted *receive)
{
	ol_list_unlink(&receive->chain);
	ol_list_unlink(&receive->order);
	matcher->shape_uses[receive->shape]--;
	matcher->posted_count--;
}

#endif

#include "proto/msg/match.h"

#include <stdlib.h>

#define FIRST_BUCKETS 128
#define SHORT_QUEUE 8 /* a queue this short is faster to search than to index */

static struct ol_shape shape_of(const struct ol_pattern *pattern)
{
	return (struct ol_shape){~pattern->ignore, pattern->source ? UINT64_MAX : 0};
}

static bool same_shape(struct ol_shape a, struct ol_shape b)
{
	return a.tag_mask == b.tag_mask && a.source_mask == b.source_mask;
}

static struct ol_list *bucket_of(const struct ol_buckets *buckets, struct ol_shape shape,
				 uint64_t tag, uint64_t source)
{
	tag &= shape.tag_mask;
	/* Consecutive tags get neighbouring buckets, which keeps them in the same cache lines. */
	uint64_t rest = (tag >> 6) ^ (source & shape.source_mask);

	rest ^= rest >> 32;

	return &buckets->heads[((rest * 0x9e3779b97f4a7c15 >> 32) + tag) & buckets->mask];
}

/*
 * Makes at least twice as many buckets as entries. On failure the old ones stay, which is only
 * slower.
 */
static bool resize(struct ol_buckets *buckets, size_t entries)
{
	size_t count = FIRST_BUCKETS;

	while (count < 2 * entries)
		count *= 2;
	struct ol_list *heads = reallocarray(NULL, count, sizeof(*heads));
	if (!heads)
		return false;
	for (size_t i = 0; i < count; i++)
		ol_list_init(&heads[i]);
	free(buckets->heads);
	*buckets = (struct ol_buckets){heads, count - 1};
	return true;
}

void ol_matcher_init(struct ol_matcher *matcher)
{
	*matcher = (struct ol_matcher){0};
	ol_list_init(&matcher->posted);
	ol_list_init(&matcher->shapeless);
	ol_list_init(&matcher->unexpected);
}

static bool has_tables(struct ol_matcher *matcher)
{
	if (!matcher->tables && (matcher->tables = calloc(1, sizeof(*matcher->tables))) &&
	    !resize(&matcher->tables->buckets, 0)) {
		free(matcher->tables);
		matcher->tables = NULL;
	}
	return matcher->tables;
}

static void drop_indexes(struct ol_matcher *matcher)
{
	while (matcher->index_count)
		free(matcher->tables->indexes[--matcher->index_count].buckets.heads);
}

void ol_matcher_destroy(struct ol_matcher *matcher)
{
	drop_indexes(matcher);
	if (matcher->tables)
		free(matcher->tables->buckets.heads);
	free(matcher->tables);
}

/* The shape's index among the posted shapes; OL_POSTED_SHAPES if there is no room for it. */
static unsigned place_of_shape(struct ol_matcher *matcher, struct ol_shape shape)
{
	unsigned index = 0;

	if (!has_tables(matcher))
		return OL_POSTED_SHAPES;
	for (; index < matcher->shape_count; index++)
		if (same_shape(matcher->tables->shapes[index], shape))
			return index;
	/* Shapes that are out of use stay while there is room, since they tend to come back. */
	if (index < OL_POSTED_SHAPES)
		matcher->shape_count++;
	else
		for (index = 0; index < OL_POSTED_SHAPES && matcher->shape_uses[index];)
			index++;
	if (index < OL_POSTED_SHAPES)
		matcher->tables->shapes[index] = shape;
	return index;
}

static struct ol_posted *posted_of(struct ol_list *node)
{
	return ol_container_of(node, struct ol_posted, order);
}

static void add_to_bucket(struct ol_matcher *matcher, struct ol_posted *receive)
{
	ol_list_append(bucket_of(&matcher->tables->buckets, matcher->tables->shapes[receive->shape],
				 receive->pattern.tag, receive->pattern.source),
		       &receive->chain);
}

static void grow(struct ol_matcher *matcher)
{
	if (!resize(&matcher->tables->buckets, matcher->posted_count))
		return;
	ol_list_for_each(node, &matcher->posted) {
		if (!posted_of(node)->serial)
			break;
		if (posted_of(node)->shape < OL_POSTED_SHAPES)
			add_to_bucket(matcher, posted_of(node));
	}
}

void ol_matcher_catch_up(struct ol_matcher *matcher)
{
	struct ol_list *node = matcher->posted.prev;

	if (matcher->posted_count >= FIRST_BUCKETS && has_tables(matcher) &&
	    matcher->posted_count > matcher->tables->buckets.mask)
		grow(matcher);
	while (node != &matcher->posted && !posted_of(node)->serial)
		node = node->prev;
	while ((node = node->next) != &matcher->posted) {
		struct ol_posted *receive = posted_of(node);

		receive->serial = ++matcher->serial;
		receive->shape = place_of_shape(matcher, shape_of(&receive->pattern));
		matcher->shape_uses[receive->shape]++;
		if (receive->shape < OL_POSTED_SHAPES)
			add_to_bucket(matcher, receive);
		else
			ol_list_append(&matcher->shapeless, &receive->chain);
	}
}

bool ol_matcher_is_directed(struct ol_matcher *matcher)
{
	ol_matcher_catch_up(matcher);
	for (unsigned i = 0; i < matcher->shape_count; i++)
		if (matcher->shape_uses[i] && matcher->tables->shapes[i].source_mask)
			return true;
	return matcher->shape_uses[OL_POSTED_SHAPES];
}

static struct ol_posted *older_match(struct ol_list *chain, uint64_t tag, uint64_t source,
				     struct ol_posted *best)
{
	ol_list_for_each(node, chain) {
		struct ol_posted *receive = ol_container_of(node, struct ol_posted, chain);

		if (best && receive->serial >= best->serial)
			break;
		if (ol_pattern_accepts(&receive->pattern, tag, source))
			return receive;
	}
	return best;
}

struct ol_posted *ol_match_lookup(struct ol_matcher *matcher, uint64_t tag, uint64_t source)
{
	struct ol_posted *best = NULL;

	ol_matcher_catch_up(matcher);
	for (unsigned i = 0; i < matcher->shape_count; i++)
		if (matcher->shape_uses[i])
			best = older_match(bucket_of(&matcher->tables->buckets,
						     matcher->tables->shapes[i], tag, source),
					   tag, source, best);
	return older_match(&matcher->shapeless, tag, source, best);
}

static void add_to_index(struct ol_matcher *matcher, unsigned index, struct ol_unexpected *message)
{
	ol_list_append(bucket_of(&matcher->tables->indexes[index].buckets,
				 matcher->tables->indexes[index].shape, message->tag,
				 message->source),
		       &message->chains[index]);
}

static bool build_index(struct ol_matcher *matcher, unsigned index)
{
	if (!resize(&matcher->tables->indexes[index].buckets, matcher->unexpected_count))
		return false;
	ol_list_for_each(node, &matcher->unexpected)
		add_to_index(matcher, index, ol_container_of(node, struct ol_unexpected, order));
	return true;
}

void ol_match_keep(struct ol_matcher *matcher, struct ol_unexpected *message)
{
	ol_list_append(&matcher->unexpected, &message->order);
	matcher->unexpected_count++;
	for (unsigned index = 0; index < matcher->index_count; index++)
		if (matcher->unexpected_count <= matcher->tables->indexes[index].buckets.mask ||
		    !build_index(matcher, index))
			add_to_index(matcher, index, message);
}

void ol_match_drop(struct ol_matcher *matcher, struct ol_unexpected *message)
{
	ol_list_unlink(&message->order);
	for (unsigned index = 0; index < matcher->index_count; index++)
		ol_list_unlink(&message->chains[index]);
	if (!--matcher->unexpected_count)
		drop_indexes(matcher);
}

/* OL_UNEXPECTED_SHAPES if the shape has no index and gets none. */
static unsigned index_for(struct ol_matcher *matcher, struct ol_shape shape)
{
	unsigned index = 0;

	for (; index < matcher->index_count; index++)
		if (same_shape(matcher->tables->indexes[index].shape, shape))
			return index;
	if (index == OL_UNEXPECTED_SHAPES || matcher->unexpected_count <= SHORT_QUEUE ||
	    !has_tables(matcher))
		return OL_UNEXPECTED_SHAPES;
	matcher->tables->indexes[index].shape = shape;
	matcher->tables->indexes[index].buckets.heads = NULL;
	return build_index(matcher, index) ? matcher->index_count++ : OL_UNEXPECTED_SHAPES;
}

/* `offset` is that of the list's node in a message. */
static struct ol_unexpected *first_match(struct ol_list *list, size_t offset,
					 const struct ol_pattern *pattern)
{
	ol_list_for_each(node, list) {
		struct ol_unexpected *message = (void *)((char *)node - offset);

		if (ol_pattern_accepts(pattern, message->tag, message->source))
			return message;
	}
	return NULL;
}

struct ol_unexpected *ol_match_search(struct ol_matcher *matcher, const struct ol_pattern *pattern)
{
	if (!matcher->unexpected_count)
		return NULL;
	struct ol_unexpected *oldest =
		ol_list_first(&matcher->unexpected, struct ol_unexpected, order);
	if (ol_pattern_accepts(pattern, oldest->tag, oldest->source))
		return oldest;

	const struct ol_shape shape = shape_of(pattern);
	const unsigned index = index_for(matcher, shape);
	if (index == OL_UNEXPECTED_SHAPES)
		return first_match(&matcher->unexpected, offsetof(struct ol_unexpected, order),
				   pattern);
	return first_match(bucket_of(&matcher->tables->indexes[index].buckets, shape, pattern->tag,
				     pattern->source),
			   offsetof(struct ol_unexpected, chains) + index * sizeof(struct ol_list),
			   pattern);
}

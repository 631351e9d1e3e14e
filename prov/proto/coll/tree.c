#include "proto/coll/tree.h"

#define CHILDREN_MAX 32

/* A member's place in a tree. Positions are counted from the root. */
struct family {
	uint32_t position;
	uint32_t parent;
	uint32_t child_count;
	uint32_t children[CHILDREN_MAX]; /* the one with the smallest subtree first */
};

/* The members of the binomial subtree at a position. They have the positions from there on. */
static uint32_t subtree_size(const struct ol_team *team, uint32_t position)
{
	return position ? ol_min(position & -position, team->size - position) : team->size;
}

static void find_family(const struct ol_team *team, enum ol_tree tree, struct family *family)
{
	const uint32_t position = ol_team_before(team, team->self, team->root);
	const uint32_t fan = tree == OL_TREE_BINARY ? 2 : 1;

	family->position = position;
	family->child_count = 0;
	if (tree == OL_TREE_BINOMIAL) {
		family->parent = position & (position - 1);
		for (uint32_t distance = 1; distance < subtree_size(team, position); distance *= 2)
			family->children[family->child_count++] = position + distance;
		return;
	}
	family->parent = (position - 1) / fan;
	for (uint32_t child = fan * position + fan; child > fan * position; child--)
		if (child < team->size)
			family->children[family->child_count++] = child;
}

static uint32_t index_at(const struct ol_team *team, uint32_t position)
{
	return ol_team_after(team, team->root, position);
}

void ol_tree_broadcast(const struct ol_team *team, enum ol_tree tree, ol_place buffer,
		       size_t length)
{
	struct family family;

	find_family(team, tree, &family);
	if (family.position) {
		ol_add_receive(team, index_at(team, family.parent), buffer, length);
		ol_add_wait(team);
	}
	for (uint32_t i = family.child_count; i--;)
		ol_add_send(team, index_at(team, family.children[i]), buffer, length);
	ol_add_wait(team);
}

void ol_tree_reduce(const struct ol_team *team, enum ol_tree tree, ol_place input, ol_place result,
		    size_t length)
{
	struct family family;
	ol_place partial = input;

	find_family(team, tree, &family);
	if (family.position && family.child_count)
		result = ol_scratch(team, length);
	const ol_place spare =
		family.child_count > (input != result) ? ol_scratch(team, length) : 0;

	for (uint32_t i = 0; i < family.child_count; i++, partial = result) {
		/* The first child's data goes straight to `result`, which saves copying the input
		 * there. */
		ol_add_receive(team, index_at(team, family.children[i]),
			       partial == result ? spare : result, length);
		ol_add_wait(team);
		ol_add_reduce(team, result, partial == result ? spare : partial, length);
	}
	if (family.position)
		ol_add_send(team, index_at(team, family.parent), partial, length);
	else
		ol_add_copy(team, result, partial, length);
	ol_add_wait(team);
}

static void gather_directly(const struct ol_team *team, ol_place own, ol_place all, size_t block)
{
	if (team->self != team->root) {
		ol_add_send(team, team->root, own, block);
		return;
	}
	for (uint32_t index = 0; index < team->size; index++)
		if (index != team->self)
			ol_add_receive(team, index, all + index * block, block);
	ol_add_copy(team, all + team->self * block, own, block);
}

static void gather_relayed(const struct ol_team *team, ol_place own, ol_place all, size_t block)
{
	const size_t before_root = team->root * block;
	struct family family;

	find_family(team, OL_TREE_BINOMIAL, &family);
	const size_t length = subtree_size(team, family.position) * block;
	const ol_place blocks = ol_scratch(team, length);

	for (const uint32_t *child = family.children; child < family.children + family.child_count;
	     child++)
		ol_add_receive(team, index_at(team, *child),
			       blocks + (*child - family.position) * block,
			       subtree_size(team, *child) * block);
	ol_add_copy(team, blocks, own, block);
	ol_add_wait(team);
	if (family.position) {
		ol_add_send(team, index_at(team, family.parent), blocks, length);
	} else {
		ol_add_copy(team, all + before_root, blocks, length - before_root);
		ol_add_copy(team, all, blocks + length - before_root, before_root);
	}
}

void ol_tree_gather(const struct ol_team *team, bool relayed, ol_place own, ol_place all,
		    size_t block)
{
	(relayed ? gather_relayed : gather_directly)(team, own, all, block);
	ol_add_wait(team);
}

static void scatter_directly(const struct ol_team *team, ol_place all, ol_place own, size_t block)
{
	if (team->self != team->root) {
		ol_add_receive(team, team->root, own, block);
		return;
	}
	for (uint32_t index = 0; index < team->size; index++)
		if (index != team->self)
			ol_add_send(team, index, all + index * block, block);
	ol_add_copy(team, own, all + team->self * block, block);
}

static void scatter_relayed(const struct ol_team *team, ol_place all, ol_place own, size_t block)
{
	const size_t before_root = team->root * block;
	struct family family;

	find_family(team, OL_TREE_BINOMIAL, &family);
	const size_t length = subtree_size(team, family.position) * block;
	const ol_place blocks = ol_scratch(team, length);

	if (family.position) {
		ol_add_receive(team, index_at(team, family.parent), blocks, length);
		ol_add_wait(team);
	} else {
		ol_add_copy(team, blocks, all + before_root, length - before_root);
		ol_add_copy(team, blocks + length - before_root, all, before_root);
	}
	for (uint32_t i = family.child_count; i--;) {
		const uint32_t child = family.children[i];

		ol_add_send(team, index_at(team, child), blocks + (child - family.position) * block,
			    subtree_size(team, child) * block);
	}
	ol_add_copy(team, own, blocks, block);
}

void ol_tree_scatter(const struct ol_team *team, bool relayed, ol_place all, ol_place own,
		     size_t block)
{
	(relayed ? scatter_relayed : scatter_directly)(team, all, own, block);
	ol_add_wait(team);
}

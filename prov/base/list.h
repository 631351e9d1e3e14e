/* Intrusive circular lists. An unlinked node points at itself, so removing it twice is harmless. */
#ifndef OL_BASE_LIST_H
#define OL_BASE_LIST_H

#include "base/compiler.h"

struct ol_list {
	struct ol_list *next;
	struct ol_list *prev;
};

#define ol_list_for_each(node, head)                                                               \
	for (struct ol_list * (node) = (head)->next; (node) != (head); (node) = (node)->next)

/* The body may remove `node`, but no other. */
#define ol_list_for_each_safe(node, head)                                                          \
	for (struct ol_list * (node) = (head)->next, *node##_next = (node)->next;                  \
	     (node) != (head); (node) = node##_next, node##_next = (node)->next)

#define ol_list_first(head, type, member) ol_container_of((head)->next, type, member)

static inline void ol_list_init(struct ol_list *list)
{
	list->next = list;
	list->prev = list;
}

/* Of a head: it has no nodes. Of a node: it is on no list. */
static inline bool ol_list_empty(const struct ol_list *list)
{
	return list->next == list;
}

static inline void ol_list_append(struct ol_list *head, struct ol_list *node)
{
	struct ol_list *last = head->prev;

	node->next = head;
	node->prev = last;
	last->next = node;
	head->prev = node;
}

static inline void ol_list_prepend(struct ol_list *head, struct ol_list *node)
{
	ol_list_append(head->next, node);
}

/* Leaves the node's own pointers stale: for a node about to be freed or linked elsewhere. */
static inline void ol_list_unlink(struct ol_list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
}

static inline void ol_list_remove(struct ol_list *node)
{
	ol_list_unlink(node);
	ol_list_init(node);
}

/* Moves all of `from` to the end of `to`. */
static inline void ol_list_splice(struct ol_list *to, struct ol_list *from)
{
	if (ol_list_empty(from))
		return;
	from->next->prev = to->prev;
	to->prev->next = from->next;
	from->prev->next = to;
	to->prev = from->prev;
	ol_list_init(from);
}

#endif

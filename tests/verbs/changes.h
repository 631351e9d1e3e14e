/* The ways in which an address comes to stand for other pages. */
#ifndef OL_TESTS_VERBS_CHANGES_H
#define OL_TESTS_VERBS_CHANGES_H

#include <stddef.h>

#define CHANGE_SIZE ((size_t)256 * 1024)

struct change {
	const char *name;
	char *(*obtain)(void); /* CHANGE_SIZE bytes */
	/* Leaves the same addresses mapped, but some of them to new pages. */
	void (*apply)(char *memory);
	void (*release)(char *memory);
};

extern const struct change changes[];
extern const size_t change_count;

char *map_pages(size_t length);
/* For memory that is unmapped and mapped again: no other thread gets its addresses meanwhile. */
char *map_apart(size_t length);

#endif

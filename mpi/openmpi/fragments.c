#include "mpi/openmpi/fragments.h"

#include <string.h>

#include "mpi/openmpi/mca.h"

#define WIDEST_ELEMENT 32
#define HEADER_MAX 128 /* more than any of pml/ob1 has */

static void *pointer_at(const char *object, size_t offset)
{
	return *(void *const *)(const void *)(object + offset);
}

/*
 * A list's sentinel, and an item's `next`, follow the object that each begins with. The module is
 * last in an item. Both sizes are asked for, since a debug build has other ones.
 */
void align_fragments(void)
{
	const char *list = open_mpi_symbol("mca_btl_base_modules_initialized");
	const struct object_class *object = open_mpi_symbol("opal_object_t_class");
	const struct object_class *item = open_mpi_symbol("mca_btl_base_selected_module_t_class");

	if (!list || !object || !item)
		return;
	const char *sentinel = list + object->size;

	for (const char *at = pointer_at(sentinel, object->size); at && at != sentinel;
	     at = pointer_at(at, object->size)) {
		struct btl_module *btl = pointer_at(at, item->size - sizeof(void *));

		if (!strcmp(btl->component->name, "ofi") && btl->eager_limit > HEADER_MAX)
			btl->rndv_eager_limit =
				(btl->eager_limit - HEADER_MAX) / WIDEST_ELEMENT * WIDEST_ELEMENT;
	}
}

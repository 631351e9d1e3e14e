#include "stage/buffer.h"

#include <stdlib.h>

#include "base/log.h"

void ol_buffers_init(struct ol_buffers *buffers, uint64_t *reported)
{
	*buffers = (struct ol_buffers){.reported = reported};
	for (unsigned i = 0; i < OL_BUFFER_CLASSES; i++)
		ol_list_init(&buffers->spare[i]);
}

void ol_buffers_destroy(struct ol_buffers *buffers)
{
	for (unsigned i = 0; i < OL_BUFFER_CLASSES; i++)
		ol_list_for_each_safe(node, &buffers->spare[i])
			free(ol_buffer_of(node));
	*buffers->reported -= buffers->allocated;
}

bool ol_buffers_grow(struct ol_buffers *buffers, unsigned size_class)
{
	const size_t bytes = ol_buffer_class_bytes(size_class);
	struct ol_buffer *buffer = malloc(bytes);

	if (!buffer) {
		ol_fail_system(ENOMEM, "hold a packet");
		return false;
	}
	buffer->size_class = size_class;
	ol_list_append(&buffers->spare[size_class], &buffer->node);
	buffers->allocated += bytes;
	*buffers->reported += bytes;
	return true;
}

void ol_buffers_shrink(struct ol_buffers *buffers, unsigned size_class)
{
	struct ol_list *coldest = buffers->spare[size_class].prev;

	ol_list_unlink(coldest);
	free(ol_buffer_of(coldest));
	buffers->allocated -= ol_buffer_class_bytes(size_class);
	*buffers->reported -= ol_buffer_class_bytes(size_class);
}

void ol_buffers_put_all(struct ol_buffers *buffers, struct ol_list *list)
{
	ol_list_for_each_safe(node, list)
		ol_buffer_put(buffers, ol_buffer_of(node));
	ol_list_init(list);
}

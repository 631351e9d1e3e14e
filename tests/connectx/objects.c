/* The objects that clients make, and the locked memory that they cost. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/connectx/adapter.h"

struct ol_list contexts = {&contexts, &contexts};
static struct object *objects;

void *object_find(uint32_t handle, enum kind kind)
{
	struct object *object;

	HASH_FIND(hh, objects, &handle, sizeof(handle), object);
	return object && object->kind == kind ? object : NULL;
}

void *object_owned(const struct context *context, uint32_t handle, enum kind kind)
{
	struct object *object = object_find(handle, kind);

	return object && object->context == context ? object : NULL;
}

static uint64_t locked_by(pid_t pid)
{
	uint64_t bytes = 0;

	ol_list_for_each(node, &contexts) {
		const struct context *context = ol_container_of(node, struct context, node);

		bytes += context->pid == pid ? context->locked : 0;
	}
	return bytes;
}

void *object_new(struct context *context, enum kind kind, size_t size, uint64_t address,
		 uint64_t length)
{
	static uint32_t handles = 0x100;
	const uint64_t locked = length ? ol_round_up(address % PAGE + length, PAGE) : 0;

	if (locked && !context->device->set.any_memlock &&
	    locked_by(context->pid) + locked > context->memlock)
		return NULL;
	struct object *object = calloc(1, size);
	*object = (struct object){
		.handle = ++handles, .kind = kind, .context = context, .locked = locked};
	context->locked += locked;
	context->device->count.locked += locked;
	ol_list_append(&context->objects, &object->node);
	HASH_ADD(hh, objects, handle, sizeof(object->handle), object);
	return object;
}

void object_use(struct object *object, struct object *used)
{
	struct object **slot = object->uses;

	while (*slot)
		slot++;
	*slot = used;
	used->users++;
}

uint32_t object_free(struct object *object)
{
	struct context *context = object->context;
	uint32_t events = object->async_events;

	if (events)
		events -= event_recall(context->async, object->user_handle);
	if (object->kind == QP) {
		qp_reset((struct qp *)object);
		ol_list_remove(&((struct qp *)object)->node);
		context->device->count.queue_pairs--;
	} else if (object->kind == CQ) {
		ol_list_remove(&((struct cq *)object)->node);
	} else if (object->kind == MR) {
		context->device->count.regions--;
	} else if (object->kind == AH) {
		context->device->count.handles--;
	}
	for (size_t i = 0; i < ol_count_of(object->uses) && object->uses[i]; i++)
		object->uses[i]->users--;
	context->locked -= object->locked;
	context->device->count.locked -= object->locked;
	ol_list_remove(&object->node);
	HASH_DEL(objects, object); /* NOLINT(clang-analyzer-core.NullDereference): it is in there */
	free(object);
	return events;
}

void context_clear(struct context *context)
{
	/* The newest go first, since an object uses only older ones. */
	for (struct ol_list *node = context->objects.prev, *older; node != &context->objects;
	     node = older) {
		struct object *object = ol_container_of(node, struct object, node);

		older = node->prev;
		object->async_events = 0;
		object_free(object);
	}
	ol_list_for_each_safe(node, &context->event_files)
		event_file_free(ol_container_of(node, struct event_file, node));
	context->async = NULL;
	if (context->uars) {
		munmap(context->uars, (size_t)UARS_MAX * PAGE);
		close(context->uar_fd);
	}
	context->uars = NULL;
	context->uar_count = 0;
}

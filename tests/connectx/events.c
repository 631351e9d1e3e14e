/* Completion events and asynchronous events, in the records that the kernel would write. */
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/connectx/adapter.h"

#define QUEUED_MAX 8192

struct event_file *event_file_new(struct context *context, size_t record_size)
{
	struct event_file *file = malloc(sizeof(*file));
	struct stat status;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends))
		abort();
	setsockopt(ends[0], SOL_SOCKET, SO_SNDBUFFORCE, &(int){QUEUED_MAX * 256}, sizeof(int));
	setsockopt(ends[1], SOL_SOCKET, SO_MARK, &(int){CX_EVENT_MARK}, sizeof(int));
	fstat(ends[1], &status);
	*file = (struct event_file){.ours = ends[0],
				    .theirs = ends[1],
				    .inode = (uint32_t)status.st_ino,
				    .record_size = record_size};
	ol_list_append(&context->event_files, &file->node);
	return file;
}

void event_file_free(struct event_file *file)
{
	close(file->ours);
	close(file->theirs);
	ol_list_remove(&file->node);
	free(file);
}

/* A completion event is the first word of an asynchronous one. */
bool event_post(const struct event_file *file, uint64_t element, enum ibv_event_type type)
{
	const struct ib_uverbs_async_event_desc event = {.element = element, .event_type = type};

	return file && send(file->ours, &event, file->record_size, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

uint32_t event_recall(const struct event_file *file, uint64_t element)
{
	static struct ib_uverbs_async_event_desc events[QUEUED_MAX];
	uint32_t recalled = 0;
	size_t count = 0;

	while (count < QUEUED_MAX &&
	       recv(file->theirs, &events[count], file->record_size, MSG_DONTWAIT) > 0)
		count++;
	for (size_t i = 0; i < count; i++) {
		if (events[i].element == element)
			recalled++;
		else
			event_post(file, events[i].element, events[i].event_type);
	}
	return recalled;
}

void event_of_object(struct object *object, enum ibv_event_type type)
{
	object->async_events += event_post(object->context->async, object->user_handle, type);
}

void event_of_device(const struct device *device, enum ibv_event_type type)
{
	ol_list_for_each(node, &contexts) {
		const struct context *context = ol_container_of(node, struct context, node);

		if (context->device == device)
			event_post(context->async, type != IBV_EVENT_DEVICE_FATAL, type);
	}
}

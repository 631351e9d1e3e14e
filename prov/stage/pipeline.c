/* What the pipes of an endpoint share, and the services that stages call on. */
#include <stdlib.h>

#include "stage/stage.h"

static int serve_pipes(struct ol_poller *poller)
{
	struct ol_pipeline *pipeline = ol_container_of(poller, struct ol_pipeline, poller);
	const unsigned emitted = pipeline->emitted;
	struct ol_list due;

	if (ol_list_empty(&pipeline->attention)) {
		ol_progress_remove_poller(poller);
		return 0;
	}
	ol_list_init(&due);
	ol_list_splice(&due, &pipeline->attention);
	while (!ol_list_empty(&due))
		ol_pipe_serve(ol_list_first(&due, struct ol_pipe, attention));
	return pipeline->emitted != emitted;
}

int ol_pipeline_open(struct ol_progress *progress, const struct ol_pipeline_config *config,
		     struct ol_stats_endpoint *stats, struct ol_pipeline **pipeline)
{
	struct ol_pipeline *made = malloc(sizeof(*made));

	if (!made)
		return ol_fail_system(ENOMEM, "open a pipeline");
	*made = (struct ol_pipeline){.progress = progress, .stats = stats, .config = *config};
	ol_buffers_init(&made->buffers, &stats->buffer_bytes);
	ol_poller_init(&made->poller, serve_pipes, NULL);
	ol_list_init(&made->attention);
	*pipeline = made;
	return 0;
}

void ol_pipeline_close(struct ol_pipeline *pipeline)
{
	ol_progress_remove_poller(&pipeline->poller);
	if (pipeline->reserved)
		ol_buffer_put(&pipeline->buffers, pipeline->reserved);
	ol_buffers_destroy(&pipeline->buffers);
	free(pipeline);
}

void ol_pipe_schedule(struct ol_pipe *pipe)
{
	struct ol_pipeline *pipeline = pipe->pipeline;

	if (!ol_list_empty(&pipe->attention))
		return;
	ol_list_append(&pipeline->attention, &pipe->attention);
	ol_progress_add_poller(pipeline->progress, &pipeline->poller);
	ol_progress_request(pipeline->progress, OL_URGENCY_PROMPT);
}

void ol_pipe_own_tail(struct ol_pipe *pipe, struct ol_buffer *buffer)
{
	/* Flushes the link, which may still be reading the borrowed bytes. */
	pipe->bottom->drained(pipe->bottom);
	memcpy(buffer->data + buffer->length - buffer->tail_bytes, buffer->tail,
	       buffer->tail_bytes);
	buffer->tail_bytes = 0;
}

void ol_pipe_fail(struct ol_pipe *pipe, int error, const char *cause)
{
	pipe->top.fail(pipe->top.owner, error, cause);
}

struct ol_buffer *ol_pipe_copy(struct ol_pipe *pipe, const void *data, size_t length)
{
	struct ol_buffer *buffer = ol_pipe_buffer(pipe, length);

	if (!buffer) {
		ol_pipe_fail(pipe, FI_ENOMEM, "there is no memory for its packets");
		return NULL;
	}
	memcpy(buffer->data, data, length);
	buffer->length = length;
	return buffer;
}

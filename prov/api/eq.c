/*
 * Event queues. Every control call is synchronous, so they hold only what the
 * application writes.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "api/unsupported.h"
#include "api/wait.h"
#include "base/system.h"

struct event {
	struct ol_list node;
	uint32_t type;
	size_t length;
	char bytes[];
};

struct ol_eq {
	struct fid_eq fid;
	struct ol_fabric *fabric;
	atomic_uint users;
	enum fi_wait_obj wait;
	int fd; /* readable while there are events; -1 with FI_WAIT_NONE */
	pthread_mutex_t mutex;
	struct ol_list events;
	struct ol_wait_member member;
};

static struct ol_eq *eq_of(struct fid *fid)
{
	return ol_container_of(fid, struct ol_eq, fid.fid);
}

atomic_uint *ol_eq_users(struct fid *fid)
{
	return &eq_of(fid)->users;
}

static ssize_t take_event(struct ol_eq *eq, uint32_t *type, void *buffer, size_t length, bool peek)
{
	struct event *event = ol_list_first(&eq->events, struct event, node);
	eventfd_t count;

	if (ol_list_empty(&eq->events))
		return -FI_EAGAIN;
	if (length < event->length)
		return ol_fail(FI_ETOOSMALL, "the next event takes %zu bytes", event->length);
	length = event->length;
	memcpy(buffer, event->bytes, length);
	*type = event->type;
	if (!peek) {
		ol_list_unlink(&event->node);
		free(event);
		if (ol_list_empty(&eq->events) && eq->fd >= 0)
			eventfd_read(eq->fd, &count);
	}
	return (ssize_t)length;
}

static ssize_t read_eq(struct fid_eq *fid, uint32_t *type, void *buffer, size_t length,
		       uint64_t flags)
{
	struct ol_eq *eq = eq_of(&fid->fid);
	ssize_t result = ol_check_flags(flags, FI_PEEK, "fi_eq_read");

	if (result)
		return result;
	if (!type || !buffer)
		return ol_fail(FI_EINVAL, "fi_eq_read needs places for the event and its type");
	pthread_mutex_lock(&eq->mutex);
	result = take_event(eq, type, buffer, length, flags & FI_PEEK);
	pthread_mutex_unlock(&eq->mutex);
	return result;
}

static ssize_t read_error(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	return -FI_EAGAIN;
}

static ssize_t write_eq(struct fid_eq *fid, uint32_t type, const void *buffer, size_t length,
			uint64_t flags)
{
	struct ol_eq *eq = eq_of(&fid->fid);
	const int error = ol_check_flags(flags, 0, "fi_eq_write");

	if (error)
		return error;
	if (!buffer || length > INT32_MAX)
		return ol_fail(FI_EINVAL, "fi_eq_write needs an event of less than 2 GiB");
	struct event *event = malloc(sizeof(*event) + length);
	if (!event)
		return ol_fail_system(ENOMEM, "queue an event");
	event->type = type;
	event->length = length;
	memcpy(event->bytes, buffer, length);
	pthread_mutex_lock(&eq->mutex);
	ol_list_append(&eq->events, &event->node);
	if (eq->fd >= 0)
		eventfd_write(eq->fd, 1);
	pthread_mutex_unlock(&eq->mutex);
	return (ssize_t)length;
}

static ssize_t wait_eq(struct fid_eq *fid, uint32_t *type, void *buffer, size_t length, int timeout,
		       uint64_t flags)
{
	const int fd = eq_of(&fid->fid)->fd;
	const uint64_t deadline = ol_deadline(timeout);

	if (fd < 0)
		return ol_fail(FI_EINVAL, "fi_eq_sread needs a queue with a wait object");
	for (;;) {
		const ssize_t result = read_eq(fid, type, buffer, length, flags);

		if (result != -FI_EAGAIN || ol_sleep_on(fd, deadline))
			return result;
	}
}

static const char *describe_error(struct fid_eq *fid, int error, const void *data, char *buffer,
				  size_t length)
{
	if (!buffer || !length)
		return fi_strerror(error);
	snprintf(buffer, length, "%s", fi_strerror(error));
	return buffer;
}

int ol_eq_trywait(struct fid *fid)
{
	struct ol_eq *eq = eq_of(fid);

	if (eq->fd < 0)
		return ol_fail(FI_EINVAL, "fi_trywait needs a queue with a wait object");
	pthread_mutex_lock(&eq->mutex);
	const bool empty = ol_list_empty(&eq->events);
	pthread_mutex_unlock(&eq->mutex);
	return empty ? 0 : -FI_EAGAIN;
}

static int control_eq(struct fid *fid, int command, void *argument)
{
	struct ol_waitable view = {.kind = eq_of(fid)->wait, .fd = eq_of(fid)->fd};

	return ol_waitable_control(&view, command, argument);
}

static int close_eq(struct fid *fid)
{
	struct ol_eq *eq = eq_of(fid);
	const int error = ol_check_unused(&eq->users, "an event queue");

	if (error)
		return error;
	ol_wait_set_leave(&eq->member);
	ol_list_for_each_safe(node, &eq->events)
		free(ol_container_of(node, struct event, node));
	ol_fd_close(&eq->fd);
	pthread_mutex_destroy(&eq->mutex);
	atomic_fetch_sub(&eq->fabric->users, 1);
	free(eq);
	return 0;
}

static struct fi_ops fid_ops = OL_FID_OPS(close_eq, OL_UNSUPPORTED, control_eq);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = read_eq,
	.readerr = read_error,
	.write = write_eq,
	.sread = wait_eq,
	.strerror = describe_error,
};

int ol_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
	       void *context)
{
	if (!attr || !opened)
		return ol_fail(FI_EINVAL, "fi_eq_open needs attributes and a place for its result");
	const enum fi_wait_obj wait = attr->wait_obj;
	int fd = ol_check_flags(attr->flags, FI_WRITE | FI_AFFINITY, "fi_eq_open");

	if (fd)
		return fd;
	if (wait != FI_WAIT_NONE && wait != FI_WAIT_UNSPEC && wait != FI_WAIT_FD &&
	    wait != FI_WAIT_YIELD && wait != FI_WAIT_SET)
		return ol_refuse_wait_object(wait);
	fd = -1;
	if (wait != FI_WAIT_NONE &&
	    (fd = ol_fd_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "open an event queue")) < 0)
		return fd;
	struct ol_eq *eq = calloc(1, sizeof(*eq));
	if (!eq) {
		ol_fd_close(&fd);
		return ol_fail_system(ENOMEM, "open an event queue");
	}
	eq->fid = (struct fid_eq){{FI_CLASS_EQ, context, &fid_ops}, &eq_ops};
	eq->fabric = ol_fabric(fabric);
	eq->wait = wait;
	eq->fd = fd;
	pthread_mutex_init(&eq->mutex, NULL);
	ol_list_init(&eq->events);
	atomic_fetch_add(&eq->fabric->users, 1);
	const int error = wait == FI_WAIT_SET
				  ? ol_wait_set_join(attr->wait_set, &eq->member, &eq->fid.fid, fd)
				  : 0;
	if (error)
		close_eq(&eq->fid.fid);
	else
		*opened = &eq->fid;
	return error;
}

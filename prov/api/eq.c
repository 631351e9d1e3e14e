#include "api/eq.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "api/info.h"
#include "api/unsupported.h"
#include "api/wait.h"
#include "base/copy.h"
#include "base/system.h"

#define POLL_INTERVAL OL_MS /* of a blocking read, for domains without an engine */

struct event {
	struct ol_list node;
	struct fid *fid; /* NULL in the application's own */
	uint32_t type;
	int error; /* if not 0, the bytes are its err_data */
	size_t length;
	char bytes[];
};

/* A domain without an engine, which a reader polls. */
struct polled {
	struct ol_list node;
	struct ol_domain *domain;
	unsigned bindings;
};

struct ol_eq {
	struct fid_eq fid;
	struct ol_fabric *fabric;
	atomic_uint users;
	enum fi_wait_obj wait;
	int fd; /* readable while there are events; -1 with FI_WAIT_NONE */
	pthread_mutex_t mutex;
	struct ol_list events;
	bool overrun;
	struct event *last_error; /* its err_data lasts until the next is read */
	struct ol_wait_member member;
	pthread_mutex_t polled_mutex; /* taken before any baton */
	struct ol_list polled;
};

struct ol_eq *ol_eq(struct fid *fid)
{
	return ol_container_of(fid, struct ol_eq, fid.fid);
}

static struct polled *find_polled(struct ol_eq *eq, const struct ol_domain *domain)
{
	ol_list_for_each(node, &eq->polled)
		if (ol_container_of(node, struct polled, node)->domain == domain)
			return ol_container_of(node, struct polled, node);
	return NULL;
}

int ol_eq_bind(struct ol_eq *eq, struct ol_domain *domain)
{
	if (domain && !domain->proto.settings.engine) {
		pthread_mutex_lock(&eq->polled_mutex);
		struct polled *polled = find_polled(eq, domain);

		if (!polled && (polled = calloc(1, sizeof(*polled)))) {
			polled->domain = domain;
			ol_list_append(&eq->polled, &polled->node);
		}
		if (polled)
			polled->bindings++;
		pthread_mutex_unlock(&eq->polled_mutex);
		if (!polled)
			return ol_fail_system(ENOMEM, "bind an event queue");
	}
	atomic_fetch_add(&eq->users, 1);
	return 0;
}

void ol_eq_unbind(struct ol_eq *eq, struct ol_domain *domain)
{
	pthread_mutex_lock(&eq->polled_mutex);
	struct polled *polled = find_polled(eq, domain);

	if (polled && !--polled->bindings) {
		ol_list_unlink(&polled->node);
		free(polled);
	}
	pthread_mutex_unlock(&eq->polled_mutex);
	atomic_fetch_sub(&eq->users, 1);
}

/* Returns whether there are any. */
static bool poll_domains(struct ol_eq *eq)
{
	pthread_mutex_lock(&eq->polled_mutex);
	const bool any = !ol_list_empty(&eq->polled);

	ol_list_for_each(node, &eq->polled) {
		struct ol_domain *domain = ol_container_of(node, struct polled, node)->domain;

		ol_control_enter(domain);
		ol_progress_woke(&domain->proto.progress);
		ol_progress_turn(&domain->proto.progress);
		ol_control_leave(domain);
	}
	pthread_mutex_unlock(&eq->polled_mutex);
	return any;
}

static bool append(struct ol_eq *eq, struct event model, const void *bytes)
{
	struct event *event = malloc(sizeof(*event) + model.length);

	if (event) {
		*event = model;
		ol_copy_bytes(event->bytes, bytes, model.length);
	} else {
		ol_fail_system(ENOMEM, "queue an event");
	}
	pthread_mutex_lock(&eq->mutex);
	if (event)
		ol_list_append(&eq->events, &event->node);
	eq->overrun |= !event && model.fid;
	if (eq->fd >= 0 && (event || eq->overrun))
		eventfd_write(eq->fd, 1);
	pthread_mutex_unlock(&eq->mutex);
	return event;
}

bool ol_eq_post(struct ol_eq *eq, uint32_t type, const void *entry, size_t length)
{
	return append(
		eq,
		(struct event){.fid = *(struct fid *const *)entry, .type = type, .length = length},
		entry);
}

bool ol_eq_post_cm(struct ol_eq *eq, uint32_t type, struct fid *fid, struct fi_info *info,
		   struct ol_connect_data data)
{
	char bytes[sizeof(struct fi_eq_cm_entry) + OL_CONNECT_DATA_MAX];
	const struct fi_eq_cm_entry entry = {fid, info};

	ol_copy_bytes(ol_pack(bytes, &entry, sizeof(entry)), data.bytes, data.length);
	return append(
		eq, (struct event){.fid = fid, .type = type, .length = sizeof(entry) + data.length},
		bytes);
}

void ol_eq_post_error(struct ol_eq *eq, struct fid *fid, int error, const void *data, size_t length)
{
	append(eq, (struct event){.fid = fid, .error = error, .length = length}, data);
}

/* With the mutex, as are the next two. */
static void unlink_event(struct ol_eq *eq, struct event *event)
{
	eventfd_t count;

	ol_list_unlink(&event->node);
	if (ol_list_empty(&eq->events) && eq->fd >= 0 && !eq->overrun)
		eventfd_read(eq->fd, &count);
}

static ssize_t take_event(struct ol_eq *eq, uint32_t *type, void *buffer, size_t length, bool peek)
{
	struct event *event = ol_list_first(&eq->events, struct event, node);

	if (ol_list_empty(&eq->events))
		return eq->overrun ? -FI_EOVERRUN : -FI_EAGAIN;
	if (event->error)
		return -FI_EAVAIL;
	/* fi_cm(3) lets a reader cut a connection's data short. */
	const size_t least = event->fid && event->type != FI_JOIN_COMPLETE
				     ? sizeof(struct fi_eq_cm_entry)
				     : event->length;

	if (length < least)
		return ol_fail(FI_ETOOSMALL, "the next event takes %zu bytes", event->length);
	length = ol_min(length, event->length);
	memcpy(buffer, event->bytes, length);
	*type = event->type;
	if (!peek) {
		unlink_event(eq, event);
		free(event);
	}
	return (ssize_t)length;
}

static ssize_t take_error(struct ol_eq *eq, struct fi_eq_err_entry *entry, bool peek)
{
	struct event *event = ol_list_first(&eq->events, struct event, node);

	if (ol_list_empty(&eq->events) || !event->error)
		return -FI_EAGAIN;
	const bool copies = eq->fabric->fid.api_version >= FI_VERSION(1, 5) && entry->err_data &&
			    entry->err_data_size;
	const size_t length = copies ? ol_min(event->length, entry->err_data_size) : event->length;

	if (copies)
		memcpy(entry->err_data, event->bytes, length);
	else
		entry->err_data = length ? event->bytes : NULL;
	if (eq->fabric->fid.api_version >= FI_VERSION(1, 5))
		entry->err_data_size = length;
	entry->fid = event->fid;
	entry->context = event->fid->context;
	entry->data = 0;
	entry->err = entry->prov_errno = event->error;
	if (!peek) {
		unlink_event(eq, event);
		free(eq->last_error);
		eq->last_error = event;
	}
	return sizeof(*entry);
}

void ol_eq_forget(struct ol_eq *eq, const struct fid *fid)
{
	pthread_mutex_lock(&eq->mutex);
	ol_list_for_each_safe(node, &eq->events) {
		struct event *event = ol_container_of(node, struct event, node);

		if (event->fid != fid)
			continue;
		if (event->type == FI_CONNREQ) {
			struct fi_eq_cm_entry entry;

			memcpy(&entry, event->bytes, sizeof(entry));
			OL_RUNNING(fi_freeinfo)(entry.info);
		}
		unlink_event(eq, event);
		free(event);
	}
	pthread_mutex_unlock(&eq->mutex);
}

static ssize_t read_eq(struct fid_eq *fid, uint32_t *type, void *buffer, size_t length,
		       uint64_t flags)
{
	struct ol_eq *eq = ol_eq(&fid->fid);
	ssize_t result = ol_check_flags(flags, FI_PEEK, "fi_eq_read");

	if (result)
		return result;
	if (!type || !buffer)
		return ol_fail(FI_EINVAL, "fi_eq_read needs places for the event and its type");
	poll_domains(eq);
	pthread_mutex_lock(&eq->mutex);
	result = take_event(eq, type, buffer, length, flags & FI_PEEK);
	pthread_mutex_unlock(&eq->mutex);
	return result;
}

static ssize_t read_error(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	struct ol_eq *eq = ol_eq(&fid->fid);

	if (!entry)
		return ol_fail(FI_EINVAL, "fi_eq_readerr needs a place for the entry");
	pthread_mutex_lock(&eq->mutex);
	const ssize_t result = take_error(eq, entry, flags & FI_PEEK);

	pthread_mutex_unlock(&eq->mutex);
	return result;
}

static ssize_t write_eq(struct fid_eq *fid, uint32_t type, const void *buffer, size_t length,
			uint64_t flags)
{
	const int error = ol_check_flags(flags, 0, "fi_eq_write");

	if (error)
		return error;
	if (!buffer || length > INT32_MAX)
		return ol_fail(FI_EINVAL, "fi_eq_write needs an event of less than 2 GiB");
	return append(ol_eq(&fid->fid), (struct event){.type = type, .length = length}, buffer)
		       ? (ssize_t)length
		       : -FI_ENOMEM;
}

static ssize_t wait_eq(struct fid_eq *fid, uint32_t *type, void *buffer, size_t length, int timeout,
		       uint64_t flags)
{
	const int fd = ol_eq(&fid->fid)->fd;
	const uint64_t deadline = ol_deadline(timeout);

	if (fd < 0)
		return ol_fail(FI_EINVAL, "fi_eq_sread needs a queue with a wait object");
	for (;;) {
		const ssize_t result = read_eq(fid, type, buffer, length, flags);

		if (result != -FI_EAGAIN)
			return result;
		const uint64_t until = poll_domains(ol_eq(&fid->fid))
					       ? ol_min(deadline, ol_now() + POLL_INTERVAL)
					       : deadline;
		const int slept = ol_sleep_on(fd, until);

		if (slept && (slept != -FI_ETIMEDOUT || until == deadline))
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
	struct ol_eq *eq = ol_eq(fid);

	if (eq->fd < 0)
		return ol_fail(FI_EINVAL, "fi_trywait needs a queue with a wait object");
	/* Nothing would make the descriptor ready for a domain that has no engine. */
	if (poll_domains(eq))
		return -FI_EAGAIN;
	pthread_mutex_lock(&eq->mutex);
	const bool empty = ol_list_empty(&eq->events);
	pthread_mutex_unlock(&eq->mutex);
	return empty ? 0 : -FI_EAGAIN;
}

static int control_eq(struct fid *fid, int command, void *argument)
{
	struct ol_waitable view = {.kind = ol_eq(fid)->wait, .fd = ol_eq(fid)->fd};

	return ol_waitable_control(&view, command, argument);
}

static int close_eq(struct fid *fid)
{
	struct ol_eq *eq = ol_eq(fid);
	const int error = ol_check_unused(&eq->users, "an event queue");

	if (error)
		return error;
	ol_wait_set_leave(&eq->member);
	ol_list_for_each_safe(node, &eq->events)
		free(ol_container_of(node, struct event, node));
	free(eq->last_error);
	ol_fd_close(&eq->fd);
	pthread_mutex_destroy(&eq->mutex);
	pthread_mutex_destroy(&eq->polled_mutex);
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
	pthread_mutex_init(&eq->polled_mutex, NULL);
	ol_list_init(&eq->events);
	ol_list_init(&eq->polled);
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

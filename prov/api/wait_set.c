#include "api/wait_set.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "api/unsupported.h"
#include "api/wait.h"
#include "base/system.h"

struct ol_wait_set {
	struct fid_wait fid;
	struct ol_fabric *fabric;
	atomic_uint users;
	int fd;
	pthread_mutex_t mutex; /* guards the list; taken before any baton */
	struct ol_list members;
};

static struct ol_wait_set *set_of(struct fid *fid)
{
	return ol_container_of(fid, struct ol_wait_set, fid.fid);
}

int ol_wait_set_join(struct fid_wait *wait, struct ol_wait_member *member, struct fid *fid, int fd)
{
	if (!wait || wait->fid.fclass != FI_CLASS_WAIT)
		return ol_fail(FI_EINVAL, "FI_WAIT_SET needs a wait set");
	struct ol_wait_set *set = set_of(&wait->fid);

	if (epoll_ctl(set->fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}))
		return ol_fail_system(errno, "join a wait set");
	*member = (struct ol_wait_member){.set = set, .fid = fid, .fd = fd};
	atomic_fetch_add(&set->users, 1);
	pthread_mutex_lock(&set->mutex);
	ol_list_append(&set->members, &member->node);
	/* A thread may be waiting already. */
	ol_trywait(&set->fabric->fid, &fid, 1);
	pthread_mutex_unlock(&set->mutex);
	return 0;
}

void ol_wait_set_leave(struct ol_wait_member *member)
{
	struct ol_wait_set *set = member->set;

	if (!set)
		return;
	epoll_ctl(set->fd, EPOLL_CTL_DEL, member->fd, NULL);
	pthread_mutex_lock(&set->mutex);
	ol_list_unlink(&member->node);
	pthread_mutex_unlock(&set->mutex);
	atomic_fetch_sub(&set->users, 1);
}

int ol_wait_set_trywait(struct fid *fid)
{
	struct ol_wait_set *set = set_of(fid);
	int result = 0;

	pthread_mutex_lock(&set->mutex);
	ol_list_for_each(node, &set->members) {
		struct fid *member = ol_container_of(node, struct ol_wait_member, node)->fid;
		const struct ol_waitable *waitable = ol_waitable_of(member);

		if (waitable)
			ol_progress_poll(waitable->list->progress);
		if ((result = ol_trywait(&set->fabric->fid, &member, 1)))
			break;
	}
	pthread_mutex_unlock(&set->mutex);
	return result;
}

static int wait_for_news(struct fid_wait *fid, int timeout)
{
	const uint64_t deadline = ol_deadline(timeout);

	while (!ol_wait_set_trywait(&fid->fid))
		if (ol_sleep_on(set_of(&fid->fid)->fd, deadline) == -FI_ETIMEDOUT)
			return -FI_ETIMEDOUT;
	return 0;
}

static int control_set(struct fid *fid, int command, void *argument)
{
	struct ol_waitable view = {.kind = FI_WAIT_FD, .fd = set_of(fid)->fd};

	return ol_waitable_control(&view, command, argument);
}

static int close_set(struct fid *fid)
{
	struct ol_wait_set *set = set_of(fid);
	const int error = ol_check_unused(&set->users, "a wait set");

	if (error)
		return error;
	ol_fd_close(&set->fd);
	pthread_mutex_destroy(&set->mutex);
	atomic_fetch_sub(&set->fabric->users, 1);
	free(set);
	return 0;
}

static struct fi_ops fid_ops = OL_FID_OPS(close_set, OL_UNSUPPORTED, control_set);
static struct fi_ops_wait wait_ops = {.size = sizeof(struct fi_ops_wait), .wait = wait_for_news};

int ol_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **opened)
{
	if (!attr || !opened)
		return ol_fail(FI_EINVAL,
			       "fi_wait_open needs attributes and a place for its result");
	if (attr->wait_obj != FI_WAIT_UNSPEC && attr->wait_obj != FI_WAIT_FD &&
	    attr->wait_obj != FI_WAIT_YIELD)
		return ol_refuse_wait_object(attr->wait_obj);
	int fd = ol_check_flags(attr->flags, 0, "fi_wait_open");

	if (fd || (fd = ol_fd_adopt(epoll_create1(EPOLL_CLOEXEC), "open a wait set")) < 0)
		return fd;
	struct ol_wait_set *set = calloc(1, sizeof(*set));
	if (!set) {
		ol_fd_close(&fd);
		return ol_fail_system(ENOMEM, "open a wait set");
	}
	set->fid = (struct fid_wait){{FI_CLASS_WAIT, NULL, &fid_ops}, &wait_ops};
	set->fabric = ol_fabric(fabric);
	set->fd = fd;
	pthread_mutex_init(&set->mutex, NULL);
	ol_list_init(&set->members);
	atomic_fetch_add(&set->fabric->users, 1);
	*opened = &set->fid;
	return 0;
}

#include "util/onload-monitor/jobs/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/parse.h"
#include "stats/publish.h"

#define LINK_TEXT "/memfd:" OL_STATS_FILE_NAME " (deleted)"

/* Of a memfd of our own: all that are not made of huge pages share its device. */
static struct statx model;

/* Does not ask the file system, which could be a user's FUSE server that never answers. */
static bool look_at(int fd, struct statx *status)
{
	return !statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
		      STATX_TYPE | STATX_UID | STATX_INO, status);
}

static void make_model(void)
{
	const int fd = memfd_create("onload-model", MFD_CLOEXEC);

	if (fd >= 0) {
		look_at(fd, &model);
		close(fd);
	}
}

bool files_check(struct published *file)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct statx status;

	pthread_once(&once, make_model);
	if (!look_at(file->fd, &status) || !S_ISREG(status.stx_mode) ||
	    status.stx_dev_major != model.stx_dev_major ||
	    status.stx_dev_minor != model.stx_dev_minor)
		return false;
	file->owner = status.stx_uid;
	file->inode = status.stx_ino;
	return !geteuid() || file->owner == geteuid();
}

pid_t files_writer(int fd)
{
	struct flock lock = {.l_type = F_RDLCK};

	return fcntl(fd, F_GETLK, &lock) || lock.l_type == F_UNLCK ? -1 : lock.l_pid;
}

/* The descriptor may since have become a device or a pipe, so it is checked before it is opened. */
static bool open_checked(int folder, const char *name, struct published *file)
{
	const int handle = openat(folder, name, O_PATH | O_CLOEXEC);
	char path[32];

	if (handle < 0)
		return false;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
	file->fd = handle;
	file->fd = files_check(file) ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
	close(handle);
	if (file->fd < 0)
		return false;
	/* Monitors hold these files too. */
	if (files_writer(file->fd) == file->pid)
		return true;
	close(file->fd);
	return false;
}

static void scan_process(pid_t pid, published_handler *handler, void *context)
{
	char text[sizeof(LINK_TEXT)];

	snprintf(text, sizeof(text), "/proc/%d/fd", pid);
	DIR *descriptors = opendir(text);
	if (!descriptors)
		return;
	for (const struct dirent *entry; (entry = readdir(descriptors));) {
		const ssize_t length =
			readlinkat(dirfd(descriptors), entry->d_name, text, sizeof(text));
		struct published file = {.pid = pid};

		if (length == sizeof(text) - 1 && !memcmp(text, LINK_TEXT, sizeof(text) - 1) &&
		    open_checked(dirfd(descriptors), entry->d_name, &file))
			handler(context, &file);
	}
	closedir(descriptors);
}

void files_scan(published_handler *handler, void *context)
{
	DIR *processes = opendir("/proc");
	uint64_t pid;

	if (!processes)
		return;
	for (const struct dirent *entry; (entry = readdir(processes));)
		if (ol_parse_number(entry->d_name, INT32_MAX, &pid) && (pid_t)pid != getpid())
			scan_process((pid_t)pid, handler, context);
	closedir(processes);
}

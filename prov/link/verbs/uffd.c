/*
 * Ranges are registered in write-protect mode with nothing protected, so no access ever faults and
 * only the events come. A thread that changes a watched range sleeps until its event is read, and
 * it may hold any lock meanwhile, the allocator's too. So the reader takes none and allocates
 * nothing: it only fills a ring.
 */
#include "link/verbs/uffd.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/kernel.h"
#include "base/system.h"
#include "link/verbs/verbs.h"

#define RING 256
#define EVENTS (UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP)

static struct uffd {
	int faults;
	int news;
	int quit;
	pthread_t thread;
	atomic_bool quitting;
	/* Set from before a read, which lets the changing thread go on, until the ring has it. */
	atomic_bool reading;
	atomic_bool overflowed;
	atomic_uint written;
	atomic_uint taken;
	struct ol_interval ring[RING];
} uffd = {.faults = -1, .news = -1, .quit = -1};

static int open_faults(struct ol_reason *reason)
{
	struct uffdio_api api = {.api = UFFD_API, .features = EVENTS};
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

	/* Before Linux 5.11 there is no such flag, and no need for it. */
	if (fd < 0 && errno == EINVAL)
		fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return ol_explain(reason, FI_ENOSYS,
				  "userfaultfd failed (%s), so large buffers are registered at "
				  "each use; allow that system call, in a container's profile too",
				  strerror(errno));
	if (ioctl(fd, UFFDIO_API, &api) || !(api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP)) {
		close(fd);
		return ol_explain(reason, FI_ENOSYS,
				  "userfaultfd lacks write-protect mode, so large buffers are "
				  "registered at each use; it needs Linux 5.7, or 6.10 on Arm");
	}
	return ol_fd_adopt(fd, "watch memory");
}

int ol_mr_cache_probe(struct ol_reason *reason)
{
	int fd = open_faults(reason);
	const int error = fd < 0 ? fd : 0;

	ol_fd_close(&fd);
	return error;
}

static void publish(const struct uffd_msg *event)
{
	const unsigned written = atomic_load(&uffd.written);
	struct ol_interval *interval = &uffd.ring[written % RING];

	if (written - atomic_load(&uffd.taken) == RING) {
		atomic_store(&uffd.overflowed, true);
		return;
	}
	if (event->event == UFFD_EVENT_REMAP)
		*interval = (struct ol_interval){event->arg.remap.from,
						 event->arg.remap.from + event->arg.remap.len};
	else
		*interval = (struct ol_interval){event->arg.remove.start, event->arg.remove.end};
	atomic_store(&uffd.written, written + 1);
}

static void *read_events(void *unused)
{
	struct pollfd fds[] = {{uffd.faults, POLLIN, 0}, {uffd.quit, POLLIN, 0}};

	while (!atomic_load(&uffd.quitting)) {
		struct uffd_msg event;

		if (poll(fds, ol_count_of(fds), -1) <= 0 || !fds[0].revents)
			continue;
		atomic_store(&uffd.reading, true);
		if (read(uffd.faults, &event, sizeof(event)) == sizeof(event))
			publish(&event);
		atomic_store(&uffd.reading, false);
		eventfd_write(uffd.news, 1);
	}
	return NULL;
}

static struct uffdio_range range_of(struct ol_interval interval)
{
	return (struct uffdio_range){.start = interval.start, .len = interval.end - interval.start};
}

static bool enrol(struct ol_interval interval)
{
	struct uffdio_register request = {.range = range_of(interval),
					  .mode = UFFDIO_REGISTER_MODE_WP};

	return !ioctl(uffd.faults, UFFDIO_REGISTER, &request);
}

/*
 * Whole mappings are enrolled: a part would split one in two, and mremap of it would then fail.
 * A file's pages can be dropped without an event, so only anonymous memory counts as covered.
 */
static bool cover_mapping(const struct ol_mapping *mapping, void *context)
{
	struct ol_interval *left = context;

	if (mapping->interval.end <= left->start)
		return true;
	if (mapping->interval.start > left->start || !mapping->anonymous ||
	    !enrol(mapping->interval))
		return false;
	left->start = mapping->interval.end;
	return left->start < left->end;
}

bool ol_uffd_cover(struct ol_interval pages)
{
	ol_maps_walk(cover_mapping, &pages);
	return pages.start >= pages.end;
}

static bool release_mapping(const struct ol_mapping *mapping, void *unused)
{
	struct uffdio_range range = range_of(mapping->interval);

	/* Enrolling fails for a mapping that another library watches. */
	if (mapping->anonymous && enrol(mapping->interval))
		ioctl(uffd.faults, UFFDIO_UNREGISTER, &range);
	return true;
}

static void close_descriptors(void)
{
	ol_fd_close(&uffd.faults);
	ol_fd_close(&uffd.news);
	ol_fd_close(&uffd.quit);
}

int ol_uffd_start(struct ol_reason *reason)
{
	uffd.faults = open_faults(reason);
	if (uffd.faults < 0)
		return uffd.faults;
	uffd.news = ol_fd_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "watch memory");
	uffd.quit = ol_fd_adopt(eventfd(0, EFD_CLOEXEC), "watch memory");
	if (uffd.news >= 0 && uffd.quit >= 0 &&
	    !ol_thread_start(&uffd.thread, "onload-unmaps", read_events, NULL))
		return uffd.news;
	close_descriptors();
	return ol_explain(reason, FI_ENOMEM,
			  "no thread watches memory, so large buffers are registered at each use");
}

/*
 * The reader may be waiting for an event of its own: it discards its stack as it ends, and a
 * sanitizer maps memory in it while every mapping is enrolled for a moment.
 */
static void join_reader(void)
{
	struct timespec soon;

	do {
		struct uffd_msg event;

		while (read(uffd.faults, &event, sizeof(event)) > 0)
			continue;
		clock_gettime(CLOCK_REALTIME, &soon);
		soon.tv_nsec += (long)OL_MS;
		soon.tv_sec += soon.tv_nsec / (long)OL_SECOND;
		soon.tv_nsec %= (long)OL_SECOND;
	} while (pthread_timedjoin_np(uffd.thread, NULL, &soon) == ETIMEDOUT);
}

void ol_uffd_stop(void)
{
	/* Closing the descriptor is not enough while the child of a raw fork has a copy. */
	ol_maps_walk(release_mapping, NULL);
	atomic_store(&uffd.quitting, true);
	eventfd_write(uffd.quit, 1);
	join_reader();
	atomic_store(&uffd.quitting, false);
	close_descriptors();
}

void ol_uffd_forget(void)
{
	uffd = (struct uffd){.faults = -1, .news = -1, .quit = -1};
}

/*
 * An unmapped address is free for another thread to map, fill and send before the event is even
 * queued. Only the kernel knows of that interval: throughout it, it refuses this request with
 * EAGAIN before looking at the range, which is otherwise refused for being empty.
 */
bool ol_uffd_settled(void)
{
	struct uffdio_writeprotect nothing = {0};

	return ioctl(uffd.faults, UFFDIO_WRITEPROTECT, &nothing) && errno == EINVAL &&
	       !atomic_load(&uffd.reading);
}

bool ol_uffd_take(struct ol_interval *changed)
{
	const unsigned taken = atomic_load(&uffd.taken);

	if (taken != atomic_load(&uffd.written)) {
		*changed = uffd.ring[taken % RING];
		atomic_store(&uffd.taken, taken + 1);
		return true;
	}
	*changed = (struct ol_interval){0, UINTPTR_MAX};
	return atomic_load(&uffd.overflowed) && atomic_exchange(&uffd.overflowed, false);
}

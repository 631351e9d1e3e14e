#include "proto/rma/sharing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/system.h"
#include "link/verbs/maps.h"

/* Bits of an entry in /proc/self/pagemap. */
#define PAGE_EXCLUSIVE (UINT64_C(1) << 56)
#define PAGE_FILE_OR_SHARED (UINT64_C(1) << 61)
#define PAGE_PRESENT (UINT64_C(1) << 63)

#define PAGES_MAX 4 /* more than a piece of an atomic spans */
#define UNOPENED (-2)
#define RETRY_US 20

/* XPMEM lets a process map another's private memory, and the owner's tables do not show it. */
static bool any_memory_may_be_shared(void)
{
	return !access("/dev/xpmem", F_OK);
}

static atomic_int pagemap = UNOPENED;

/* A forked child must open pagemap anew: the parent's descriptor shows the parent's pages. */
static void forget_pagemap(void)
{
	atomic_store(&pagemap, UNOPENED);
}

static void handle_forks(void)
{
	pthread_atfork(NULL, NULL, forget_pagemap);
}

/* -1 if it cannot tell, as in a process that is not dumpable. */
static int open_pagemap(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int first = atomic_load(&pagemap);

	if (first != UNOPENED)
		return first;
	pthread_once(&once, handle_forks);
	int fd = any_memory_may_be_shared() ? -1 : open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		ol_fd_adopt(fd, "read the page tables");
	if (atomic_compare_exchange_strong(&pagemap, &first, fd))
		return fd;
	ol_fd_close(&fd);
	return first;
}

/* Asked anew each time, because the application may map something else under a region. */
bool ol_memory_is_private(const void *memory, size_t length)
{
	const size_t page_size = (size_t)getpagesize();
	const size_t first = (uintptr_t)memory / page_size;
	const size_t count = ((uintptr_t)memory + length - 1) / page_size - first + 1;
	uint64_t pages[PAGES_MAX];
	const size_t size = count * sizeof(*pages);

	if (count > PAGES_MAX ||
	    pread(open_pagemap(), pages, size, (off_t)(first * sizeof(*pages))) != (ssize_t)size)
		return false;
	for (size_t i = 0; i < count; i++)
		if ((pages[i] & (PAGE_PRESENT | PAGE_EXCLUSIVE | PAGE_FILE_OR_SHARED)) !=
		    (PAGE_PRESENT | PAGE_EXCLUSIVE))
			return false;
	return true;
}

/* The inodes behind the shared parts of a vector. */
struct search {
	const struct ol_vector *memory;
	size_t left; /* bytes whose mapping is not yet found */
	uint64_t low;
	uint64_t high;
};

static bool note_mapping(const struct ol_mapping *mapping, void *context)
{
	struct search *search = context;

	for (size_t i = 0; i < search->memory->count; i++) {
		const struct iovec *part = &search->memory->part[i];
		const uintptr_t start = ol_max((uintptr_t)part->iov_base, mapping->interval.start);
		const uintptr_t end =
			ol_min((uintptr_t)part->iov_base + part->iov_len, mapping->interval.end);

		if (start >= end)
			continue;
		search->left -= end - start;
		if (mapping->shared) {
			search->low = ol_min(search->low, mapping->inode % INT64_MAX);
			search->high = ol_max(search->high, mapping->inode % INT64_MAX);
		}
	}
	return search->left;
}

/* A lock has one byte for each inode, so that a stopped job holds up no other. False for none. */
static bool find_range(const struct ol_vector *memory, struct flock *range)
{
	struct search search = {memory, memory->length, UINT64_MAX, 0};

	*range = (struct flock){.l_type = F_WRLCK};
	ol_maps_walk(note_mapping, &search);
	if (search.left || any_memory_may_be_shared())
		return true;
	if (search.low > search.high)
		return false;
	range->l_start = (off_t)search.low;
	range->l_len = (off_t)(search.high - search.low + 1);
	return true;
}

static int await_range(int fd, struct flock *range, uint64_t patience)
{
	for (uint64_t waited = 0; fcntl(fd, F_OFD_SETLK, range);) {
		if (errno != EAGAIN && errno != EACCES) {
			ol_alert("cannot lock shared memory for an atomic: %s; allow fcntl's locks",
				 fi_strerror(errno));
			return -FI_EOTHER;
		}
		if (waited > patience) {
			ol_alert("an atomic on shared memory failed: another process has kept that "
				 "memory locked for FI_ONLOAD_PEER_TIMEOUT; let it continue, or "
				 "end it");
			return -FI_ETIMEDOUT;
		}
		const uint64_t before = ol_now();

		usleep(RETRY_US);
		/* Time for which this process was stopped does not count. */
		waited += ol_min(ol_now() - before, 10 * OL_MS);
	}
	return 0;
}

/*
 * The kernel gives all eventfds one inode, so their record locks meet without any file that the
 * processes would have to agree on, be allowed to open, or remove.
 */
int ol_memory_lock(const struct ol_vector *memory, uint64_t patience, int *lock)
{
	struct flock range;
	size_t known = 0;

	*lock = -1;
	while (known < memory->count &&
	       ol_memory_is_private(memory->part[known].iov_base, memory->part[known].iov_len))
		known++;
	if (known == memory->count || !find_range(memory, &range))
		return 0;
	const int fd = ol_fd_adopt(eventfd(0, EFD_CLOEXEC), "lock shared memory for an atomic");
	if (fd < 0)
		return fd;
	*lock = fd;
	const int error = await_range(fd, &range, patience);
	if (error)
		ol_fd_close(lock);
	return error;
}

void ol_memory_unlock(int *lock)
{
	/*
	 * Unlock before closing: a child that is being started may still hold a copy of the
	 * descriptor.
	 */
	if (*lock >= 0)
		fcntl(*lock, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
	ol_fd_close(lock);
}

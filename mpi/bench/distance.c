/*
 * Times a cache line between two ranks. The host of a virtual machine may move their cores apart at
 * any time, which changes every figure.
 */
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mpi/bench/job.h"

#define CROSSINGS 200
#define TRIES 5
#define SPINS 10000 /* after so many, the other rank may be waiting for this core */

struct page {
	uint64_t stamp;
	atomic_long turn;
};

/* Where rank 0 has the page. */
struct whereabouts {
	int process;
	int fd;
	uint64_t stamp;
};

static struct page *page;

static struct page *map(int fd)
{
	void *memory = mmap(NULL, sizeof(*page), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

/* On another host those numbers name no file, or an unrelated one. */
static struct page *map_from(const struct whereabouts *where)
{
	struct stat status;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", where->process, where->fd);
	if (stat(path, &status) || !S_ISREG(status.st_mode) || status.st_size != sizeof(*page))
		return NULL;
	struct page *found = map(open(path, O_RDWR | O_CLOEXEC));

	return found && found->stamp == where->stamp ? found : NULL;
}

void distance_open(void)
{
	struct whereabouts where = {getpid(), -1, ol_now()};

	if (job.ranks != 2)
		return;
	if (!job.rank) {
		where.fd = memfd_create("onload-bench", MFD_CLOEXEC);
		page = ftruncate(where.fd, sizeof(*page)) ? NULL : map(where.fd);
		if (page)
			page->stamp = where.stamp;
	}
	job.mpi.Bcast(&where, sizeof(where), job.mpi.byte, 0, job.mpi.world);
	if (job.rank)
		page = map_from(&where);
	if (over_all_ranks(page != NULL, ABI_MIN) < 1)
		page = NULL;
}

static uint64_t time_crossings(void)
{
	static long turn;
	const uint64_t start = ol_now();

	for (int i = 0; i < CROSSINGS; i++, turn++) {
		if (turn % 2 != job.rank)
			continue;
		for (int spins = 0; atomic_load(&page->turn) != turn; spins++)
			if (spins > SPINS)
				sched_yield();
		atomic_store_explicit(&page->turn, turn + 1, memory_order_release);
	}
	return ol_now() - start;
}

double distance_now(void)
{
	uint64_t least = UINT64_MAX;

	if (!page)
		return 0;
	job.mpi.Barrier(job.mpi.world);
	for (int i = 0; i < TRIES; i++)
		least = ol_min(least, time_crossings());
	return (double)least / CROSSINGS;
}

/*
 * A rank of the job that `onload-info --mpi` starts. It moves data in each way that an MPI routes
 * separately, and reads in the provider's published counters which link carried it. It is not
 * linked to libfabric, so that the MPI loads the one that it would load for any program.
 */
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mpi/abi/abi.h"
#include "mpi/probe/probe.h"
#include "stats/publish.h"
#include "stats/sum.h"

#define BYTES (1 << 20)

static struct abi mpi;
static int rank;
static char data[BYTES];

/* NULL if the provider has opened no endpoint in this process. */
static const struct ol_stats_area *map_counters(void)
{
	static const char wanted[] = "/memfd:" OL_STATS_FILE_NAME " ";
	void *area = MAP_FAILED;
	glob_t paths;

	if (glob("/proc/self/fd/*", 0, NULL, &paths))
		return NULL;
	for (char **path = paths.gl_pathv; *path && area == MAP_FAILED; path++) {
		char target[sizeof(wanted)] = "";

		if (readlink(*path, target, sizeof(target) - 1) > 0 && !strcmp(target, wanted))
			area = mmap(NULL, sizeof(struct ol_stats_area), PROT_READ, MAP_SHARED,
				    (int)strtol(basename(*path), NULL, 10), 0);
	}
	globfree(&paths);
	return area == MAP_FAILED ? NULL : area;
}

static uint64_t bytes_over(const struct ol_stats_area *area, unsigned link)
{
	uint64_t bytes = 0;

	for (uint32_t slot = 0; area && slot < area->process.peer_slots; slot++)
		if (area->peers[slot].link == link)
			bytes += ol_stats_all_classes(area->peers[slot].tx).bytes +
				 ol_stats_all_classes(area->peers[slot].rx).bytes;
	return bytes;
}

/* Rank 0 is the one that fetches, if the MPI fetches, or else receives: so it counts either way. */
static void move_message(void)
{
	if (rank == 1)
		mpi.Send(data, BYTES, mpi.byte, 0, 0, mpi.world);
	else if (!rank)
		mpi.Recv(data, BYTES, mpi.byte, 1, 0, mpi.world, mpi.no_status);
}

static void broadcast(void)
{
	mpi.Bcast(data, BYTES, mpi.byte, 1, mpi.world);
}

static void put_and_free(handle window)
{
	mpi.Win_fence(0, window);
	if (!rank)
		mpi.Put(data, BYTES, mpi.byte, 1, 0, BYTES, mpi.byte, window);
	mpi.Win_fence(0, window);
	mpi.Win_free(&window);
}

static void use_created_window(void)
{
	handle window = 0;

	mpi.Win_create(data, BYTES, 1, mpi.no_info, mpi.world, &window);
	put_and_free(window);
}

static void use_allocated_window(void)
{
	handle window = 0;
	void *memory;

	mpi.Win_allocate(BYTES, 1, mpi.no_info, mpi.world, &memory, &window);
	put_and_free(window);
}

static void trace(const struct ol_stats_area *area, const char *kind, void (*move)(void))
{
	static const char *const links[OL_STATS_LINKS] = OL_STATS_LINK_NAMES;
	uint64_t before[OL_STATS_LINKS];
	const char *used = "";

	for (unsigned link = 0; link < OL_STATS_LINKS; link++)
		before[link] = bytes_over(area, link);
	mpi.Barrier(mpi.world);
	move();
	for (unsigned link = 0; link < OL_STATS_LINKS; link++)
		if (bytes_over(area, link) - before[link] >= BYTES / 2)
			used = links[link];
	if (!rank)
		dprintf(STDOUT_FILENO, PROBE_MARK "%s=%s\n", kind, used);
	mpi.Barrier(mpi.world);
}

static void name_library(void)
{
	char version[ABI_VERSION_MAX] = "";
	int length;

	mpi.Get_library_version(version, &length);
	version[strcspn(version, ",\n")] = '\0';
	for (char *tab; (tab = strchr(version, '\t'));)
		*tab = ' ';
	dprintf(STDOUT_FILENO, PROBE_MARK PROBE_LIBRARY "=%s\n", version);
}

int main(int count, char **arguments)
{
	if (count != 2)
		errx(EXIT_FAILURE, "this program is started by `onload-info --mpi LAUNCHER`");
	mpi = abi_load(arguments[1]);
	mpi.Init(&count, &arguments);
	mpi.Comm_rank(mpi.world, &rank);
	if (!rank)
		name_library();

	const struct ol_stats_area *area = map_counters();

	trace(area, "messages", move_message);
	trace(area, "collectives", broadcast);
	trace(area, "MPI_Win_create", use_created_window);
	trace(area, "MPI_Win_allocate", use_allocated_window);
	return mpi.Finalize();
}

#include "mpi/probe/library.h"

#include <dlfcn.h>
#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/compiler.h"

/* Values of MPICH's binary interface, which Intel MPI and MVAPICH share. */
#define MPICH_COMM_WORLD 0x44000000
#define MPICH_BYTE 0x4c00010d
#define MPICH_INFO_NULL 0x1c000000
#define MPICH_STATUS_IGNORE ((void *)1)

static void *open_library(const char *prefix)
{
	static const char *const names[] = {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};
	static const char *const folders[] = {"lib", "lib64", "lib/release"};
	/* A system may have both families, and only Hydra sets this. */
	const size_t first = getenv("MPI_LOCALRANKID") ? 1 : 0;
	void *library = NULL;

	for (size_t name = first; name < ol_count_of(names) && !library; name++) {
		for (size_t folder = 0; folder < ol_count_of(folders) && !library; folder++) {
			char path[PATH_MAX];

			snprintf(path, sizeof(path), "%s/%s/%s", prefix, folders[folder],
				 names[name]);
			library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
		}
	}
	for (size_t name = first; name < ol_count_of(names) && !library; name++)
		library = dlopen(names[name], RTLD_NOW | RTLD_GLOBAL);
	if (!library)
		errx(EXIT_FAILURE, "no MPI library can be loaded from %s or LD_LIBRARY_PATH",
		     prefix);
	return library;
}

static void *find(void *library, const char *name)
{
	void *symbol = dlsym(library, name);

	if (!symbol)
		errx(EXIT_FAILURE, "the MPI library has no %s", name);
	return symbol;
}

struct library load_library(const char *prefix)
{
	void *loaded = open_library(prefix);
	struct library mpi = {
		.world = MPICH_COMM_WORLD,
		.byte = MPICH_BYTE,
		.no_info = MPICH_INFO_NULL,
		.no_status = MPICH_STATUS_IGNORE,
		.init = find(loaded, "MPI_Init"),
		.finalize = find(loaded, "MPI_Finalize"),
		.version = find(loaded, "MPI_Get_library_version"),
		.rank = find(loaded, "MPI_Comm_rank"),
		.barrier = find(loaded, "MPI_Barrier"),
		.send = find(loaded, "MPI_Send"),
		.receive = find(loaded, "MPI_Recv"),
		.broadcast = find(loaded, "MPI_Bcast"),
		.create_window = find(loaded, "MPI_Win_create"),
		.allocate_window = find(loaded, "MPI_Win_allocate"),
		.fence = find(loaded, "MPI_Win_fence"),
		.put = find(loaded, "MPI_Put"),
		.free_window = find(loaded, "MPI_Win_free"),
	};

	if (dlsym(loaded, "ompi_mpi_comm_world")) {
		mpi.world = (handle)find(loaded, "ompi_mpi_comm_world");
		mpi.byte = (handle)find(loaded, "ompi_mpi_byte");
		mpi.no_info = (handle)find(loaded, "ompi_mpi_info_null");
		mpi.no_status = NULL;
	}
	return mpi;
}

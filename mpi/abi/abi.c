#include "mpi/abi/abi.h"

#include <dlfcn.h>
#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/compiler.h"

static const char *const libraries[] = {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};

/* MPICH's binary interface, which Intel MPI and MVAPICH share. */
static struct abi mpich_constants(void)
{
	struct abi abi = {
		.handle_size = sizeof(int),
		.handle_mask = UINT32_MAX,
		.world = 0x44000000,
		.self = 0x44000001,
		.no_communicator = 0x04000000,
		.no_info = 0x1c000000,
		.no_type = 0x0c000000,
		.byte = 0x4c00010d,
		.real = 0x4c00080b,
		.no_status = (void *)1,
		.status_size = 5 * sizeof(int),
		.status_source = 2,
		.any_source = -2,
		.in_place = (void *)-1,
		.error_other = 15,
		.combiner_named = 1,
	};

	for (unsigned op = 0; op < ABI_OPS; op++)
		abi.ops[op] = 0x58000001 + op;
	return abi;
}

static void *find(void *library, const char *name)
{
	void *symbol = dlsym(library, name);

	if (!symbol)
		errx(EXIT_FAILURE, "the MPI library has no %s", name);
	return symbol;
}

/* A program that names one of Open MPI's objects has the only live copy of it. */
handle abi_object(void *library, const char *name)
{
	void *symbol = dlsym(RTLD_DEFAULT, name);

	return (handle)(symbol ? symbol : dlsym(library, name));
}

static struct abi open_mpi_constants(void *library)
{
	static const char *const ops[ABI_OPS] = {
		"ompi_mpi_op_max",  "ompi_mpi_op_min",	"ompi_mpi_op_sum", "ompi_mpi_op_prod",
		"ompi_mpi_op_land", "ompi_mpi_op_band", "ompi_mpi_op_lor", "ompi_mpi_op_bor",
		"ompi_mpi_op_lxor", "ompi_mpi_op_bxor",
	};
	struct abi abi = {
		.is_open_mpi = true,
		.handle_size = sizeof(void *),
		.handle_mask = UINTPTR_MAX,
		.world = abi_object(library, "ompi_mpi_comm_world"),
		.self = abi_object(library, "ompi_mpi_comm_self"),
		.no_communicator = abi_object(library, "ompi_mpi_comm_null"),
		.no_info = abi_object(library, "ompi_mpi_info_null"),
		.no_type = abi_object(library, "ompi_mpi_datatype_null"),
		.byte = abi_object(library, "ompi_mpi_byte"),
		.real = abi_object(library, "ompi_mpi_double"),
		.status_size = 4 * sizeof(int) + sizeof(size_t),
		.any_source = -1,
		.in_place = (void *)1,
		.error_other = 16,
	};

	for (unsigned op = 0; op < ABI_OPS; op++)
		abi.ops[op] = abi_object(library, ops[op]);
	return abi;
}

static struct abi constants(void *library)
{
	struct abi abi = dlsym(library, "ompi_mpi_comm_world") ? open_mpi_constants(library)
							       : mpich_constants();

	abi.library = library;
	return abi;
}

static void *open_library(const char *prefix)
{
	static const char *const folders[] = {"lib", "lib64", "lib/release"};
	/* A system may have both families, and only Hydra sets this. */
	const size_t first = getenv("MPI_LOCALRANKID") ? 1 : 0;
	void *library = NULL;

	for (size_t name = first; name < ol_count_of(libraries) && !library; name++) {
		for (size_t folder = 0; folder < ol_count_of(folders) && !library; folder++) {
			char path[PATH_MAX];

			snprintf(path, sizeof(path), "%s/%s/%s", prefix, folders[folder],
				 libraries[name]);
			library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
		}
	}
	for (size_t name = first; name < ol_count_of(libraries) && !library; name++)
		library = dlopen(libraries[name], RTLD_NOW | RTLD_GLOBAL);
	if (!library)
		errx(EXIT_FAILURE, "no MPI library can be loaded from %s or LD_LIBRARY_PATH",
		     prefix);
	return library;
}

struct abi abi_load(const char *prefix)
{
	struct abi abi = constants(open_library(prefix));

#define BIND_FIRST(name, ...) abi.name = find(RTLD_DEFAULT, "MPI_" #name);
	ABI_FUNCTIONS(BIND_FIRST)
	return abi;
}

/* The library is looked for by name, because a Python module loads it privately. */
struct abi abi_of_process(void)
{
	void *library = NULL;

	for (size_t name = 0; name < ol_count_of(libraries) && !library; name++)
		library = dlopen(libraries[name], RTLD_LAZY | RTLD_NOLOAD);
	if (!library)
		errx(EXIT_FAILURE, "onload: this program's MPI is not Open MPI, MPICH or Intel "
				   "MPI; run it without --collectives");
	struct abi abi = constants(library);

#define BIND_OWN(name, ...) abi.name = find(library, "PMPI_" #name);
	ABI_FUNCTIONS(BIND_OWN)
	return abi;
}

void *abi_function(const struct abi *abi, const char *name, void *otherwise)
{
	return otherwise && !dlsym(abi->library, name) ? otherwise : find(abi->library, name);
}

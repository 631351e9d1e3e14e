#include "mpi/openmpi/mca.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* MPI_MAX_LIBRARY_VERSION_STRING */
#define VERSION_MAX 256

void *open_mpi_symbol(const char *name)
{
	void *symbol = dlsym(RTLD_DEFAULT, name);

	if (symbol)
		return symbol;
	/* A Python module loads the library privately, which hides it from the search above. */
	void *library = dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
	if (!library)
		return NULL;
	symbol = dlsym(library, name);
	dlclose(library);
	return symbol;
}

bool open_mpi_version(char version[OPEN_MPI_VERSION_MAX])
{
	int (*get_version)(char *, int *) = open_mpi_symbol("PMPI_Get_library_version");
	char text[VERSION_MAX] = "";
	int length;

	return get_version && !get_version(text, &length) &&
	       sscanf(text, "Open MPI v%15[0-9.]", version) == 1;
}

int open_mpi_major_version(void)
{
	char version[OPEN_MPI_VERSION_MAX];

	return open_mpi_version(version) ? (int)strtol(version, NULL, 10) : 0;
}

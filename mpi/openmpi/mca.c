#include "mpi/openmpi/mca.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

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

int open_mpi_major_version(void)
{
	static const char start[] = "Open MPI v";
	int (*get_version)(char *, int *) = open_mpi_symbol("PMPI_Get_library_version");
	char version[VERSION_MAX] = "";
	int length;

	if (!get_version || get_version(version, &length) ||
	    strncmp(version, start, strlen(start)) != 0)
		return 0;
	return (int)strtol(version + strlen(start), NULL, 10);
}

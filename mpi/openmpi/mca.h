/*
 * The part of Open MPI's component interface that is the same from 4.0 to 5.0. It is declared here
 * so that one binary serves each of them, and is built where none is installed. Open MPI checks the
 * version numbers, and passes over a component whose numbers are not its own.
 */
#ifndef ONLOAD_MPI_OPENMPI_MCA_H
#define ONLOAD_MPI_OPENMPI_MCA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MCA_EXPORT __attribute__((visibility("default")))
#define MCA_SUCCESS 0
#define MCA_NOT_AVAILABLE (-16)

/* mca_base_component_t, and the mca_base_component_data_t that follows it in each component. */
struct mca_component {
	int mca_version[3];
	char project[16];
	int project_version[3];
	char framework[32];
	int framework_version[3];
	char name[64];
	int version[3];
	int (*open)(void);
	int (*close)(void);
	int (*query)(void **module, int *priority);
	int (*register_parameters)(void);
	int32_t flags;
	char reserved[28];
};

struct mca_metadata {
	uint32_t flags;
	char reserved[32];
};

#define MCA_COMPONENT(framework_name, framework_major)                                             \
	.mca_version = {2, 1, 0}, .project = "ompi", .framework = {framework_name},                \
	.framework_version = {framework_major, 0, 0}, .name = "onload"

/* ompi_hook_base_component_t */
struct hook_component {
	struct mca_component base;
	struct mca_metadata metadata;
	void (*earlier[8])(void);
	void (*init_bottom)(int argc, char **argv, int requested, int *provided);
	void (*init_error)(void);
	void (*finalize_top)(void);
	void (*finalize_bottom)(void);
};

/* The start of mca_pml_base_component_t. */
struct pml_component {
	struct mca_component base;
	struct mca_metadata metadata;
	void *(*init)(int *priority, bool progress_threads, bool thread_multiple);
};

/* opal_class_t */
struct object_class {
	void *earlier[4];
	int between[2];
	void *later[2];
	size_t size; /* of an instance */
};

/* The start of mca_btl_base_module_t. */
struct btl_module {
	const struct mca_component *component;
	size_t eager_limit;
	size_t rndv_eager_limit; /* the payload of a long message's first fragment */
};

/* ompi_osc_base_component_t */
struct osc_component {
	struct mca_component base;
	struct mca_metadata metadata;
	int (*init)(bool progress_threads, bool thread_multiple);
	/* The component's priority for this window, or a negative number. */
	int (*query)(void *window, void **base, size_t size, int unit, void *communicator,
		     void *info, int flavor);
	int (*select)(void *window, void **base, size_t size, int unit, void *communicator,
		      void *info, int flavor, int *model);
	int (*finalize)(void);
};

typedef int osc_swap_function(const void *value, const void *compare, void *result, void *type,
			      int target, ptrdiff_t displacement, void *window);

/* The start of ompi_osc_base_module_t. */
struct osc_module {
	void (*earlier[7])(void);
	osc_swap_function *compare_and_swap;
};

#define PML_SEND_STANDARD 4

typedef int pml_send_function(const void *data, size_t count, void *type, int to, int tag, int mode,
			      void *communicator);
typedef int request_test_function(void **request, int *complete, void *status);

/* The start of mca_pml_base_module_t, in version 4 only. */
struct pml_module {
	void (*earlier[10])(void);
	int (*isend)(const void *data, size_t count, void *type, int to, int tag, int mode,
		     void *communicator, void **request);
	pml_send_function *send;
};

/* The start of version 5's. */
struct pml_module_5 {
	void (*earlier[6])(void);
	int (*revoke)(void *communicator, bool collectives_only);
	void (*between[11])(void);
	int (*imrecv)(void *buffer, size_t count, void *type, void **message, void **request);
	int (*mrecv)(void *buffer, size_t count, void *type, void **message, void *status);
};

/* A symbol of the process's Open MPI or of a component that it has loaded; NULL if it has none. */
void *open_mpi_symbol(const char *name);

#define OPEN_MPI_VERSION_MAX 16

/* Such as "4.1.4". False if it cannot be told. */
bool open_mpi_version(char version[OPEN_MPI_VERSION_MAX]);

/* 0 if it cannot be told. */
int open_mpi_major_version(void);

#endif

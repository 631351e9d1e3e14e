/*
 * An MPI that is bound at run time, so that one binary serves Open MPI and MPICH's family. Open
 * MPI's handles are pointers and MPICH's are ints; a register holds either. A handle that a call
 * returns must start out as 0, since MPICH writes only its lower half.
 */
#ifndef ONLOAD_MPI_ABI_H
#define ONLOAD_MPI_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ABI_VERSION_MAX 8192 /* MPICH's MPI_MAX_LIBRARY_VERSION_STRING, the longer one */
#define ABI_THREAD_MULTIPLE 3

typedef uintptr_t handle;

/* In MPICH's order. */
enum abi_op {
	ABI_MAX,
	ABI_MIN,
	ABI_SUM,
	ABI_PROD,
	ABI_LAND,
	ABI_BAND,
	ABI_LOR,
	ABI_BOR,
	ABI_LXOR,
	ABI_BXOR,
	ABI_OPS,
};

typedef int abi_copy_function(handle communicator, int key, void *state, void *value, void **copy,
			      int *copied);
typedef int abi_delete_function(handle communicator, int key, void *value, void *state);

/* clang-format off */
#define ABI_FUNCTIONS(F) \
	F(Abort, handle, int) \
	F(Allgather, const void *, int, handle, void *, int, handle, handle) \
	F(Allreduce, const void *, void *, int, handle, handle, handle) \
	F(Alltoall, const void *, int, handle, void *, int, handle, handle) \
	F(Barrier, handle) \
	F(Bcast, void *, int, handle, int, handle) \
	F(Comm_call_errhandler, handle, int) \
	F(Comm_create_keyval, abi_copy_function *, abi_delete_function *, int *, void *) \
	F(Comm_get_attr, handle, int, void *, int *) \
	F(Comm_rank, handle, int *) \
	F(Comm_set_attr, handle, int, void *) \
	F(Comm_size, handle, int *) \
	F(Finalize, void) \
	F(Get_library_version, char *, int *) \
	F(Grequest_complete, handle) \
	F(Grequest_start, int (*)(void *, void *), int (*)(void *), int (*)(void *, int), void *, handle *) \
	F(Iallreduce, const void *, void *, int, handle, handle, handle, handle *) \
	F(Ialltoall, const void *, int, handle, void *, int, handle, handle, handle *) \
	F(Ibcast, void *, int, handle, int, handle, handle *) \
	F(Init, int *, char ***) \
	F(Irecv, void *, int, handle, int, int, handle, void *) \
	F(Isend, const void *, int, handle, int, int, handle, void *) \
	F(Pack, const void *, int, handle, void *, int, int *, handle) \
	F(Put, const void *, int, handle, int, intptr_t, int, handle, handle) \
	F(Query_thread, int *) \
	F(Recv, void *, int, handle, int, int, handle, void *) \
	F(Request_get_status, handle, int *, void *) \
	F(Send, const void *, int, handle, int, int, handle) \
	F(Status_set_cancelled, void *, int) \
	F(Status_set_elements, void *, handle, int) \
	F(Test, void *, int *, void *) \
	F(Testall, int, void *, int *, void *) \
	F(Testany, int, void *, int *, int *, void *) \
	F(Testsome, int, void *, int *, int *, void *) \
	F(Type_commit, handle *) \
	F(Type_contiguous, int, handle, handle *) \
	F(Type_free, handle *) \
	F(Type_get_contents, handle, int, int, int, int *, intptr_t *, handle *) \
	F(Type_get_envelope, handle, int *, int *, int *, int *) \
	F(Type_get_extent_x, handle, int64_t *, int64_t *) \
	F(Type_size_x, handle, int64_t *) \
	F(Unpack, const void *, int, int *, void *, int, handle, handle) \
	F(Wait, void *, void *) \
	F(Waitall, int, void *, void *) \
	F(Waitany, int, void *, int *, void *) \
	F(Waitsome, int, void *, int *, int *, void *) \
	F(Win_allocate, intptr_t, int, handle, handle, void *, handle *) \
	F(Win_create, void *, intptr_t, int, handle, handle, handle *) \
	F(Win_fence, int, handle) \
	F(Win_free, handle *)
/* clang-format on */

#define ABI_ANY_TAG (-1)
#define ABI_UNDEFINED (-32766)

#define ABI_FIELD(name, ...) int (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */

struct abi {
	void *library;
	bool is_open_mpi;
	size_t handle_size;
	handle handle_mask; /* a register's other bits are undefined */
	handle world;
	handle self;
	handle no_communicator;
	handle no_info;
	handle no_type;
	handle byte;
	handle real; /* MPI_DOUBLE */
	handle ops[ABI_OPS];
	void *no_status; /* for one, or for an array */
	size_t status_size;
	unsigned status_source; /* which of a status's ints it is; the tag follows */
	int any_source;
	void *in_place;
	int error_other;
	int combiner_named; /* those for dup and contiguous follow it */
	ABI_FUNCTIONS(ABI_FIELD)
};

/* Both exit if there is no MPI, or if it lacks a function. */

/* For a program: loads the MPI that is installed under `prefix`, or else the system's. */
struct abi abi_load(const char *prefix);

/* For a preloaded library: the PMPI functions of the MPI that the process has loaded. */
struct abi abi_of_process(void);

/* A function of that MPI itself, whatever is preloaded. Without it, returns `otherwise`, or exits
 * if that is NULL. */
void *abi_function(const struct abi *abi, const char *name, void *otherwise);

/* One of Open MPI's predefined handles; 0 if it has no such object. */
handle abi_object(void *library, const char *name);

#endif

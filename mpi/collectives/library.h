/*
 * A preloaded library that gives an MPI's collectives to the provider.
 *
 * It defines each function under its PMPI_ name as well as its MPI_ name. Fortran bindings and
 * profilers call the former, so a rank gets the same collectives whichever way it comes.
 */
#ifndef ONLOAD_COLLECTIVES_LIBRARY_H
#define ONLOAD_COLLECTIVES_LIBRARY_H

#include <stdatomic.h>

#include "base/compiler.h"
#include "mpi/abi/abi.h"
#include "mpi/abi/words.h"

/* The MPI's own functions, once library_bind has been called. */
extern struct abi mpi;

extern struct library {
	atomic_bool bound;
	bool active; /* from MPI_Init until MPI_Finalize, in a job of several ranks */
	bool threads;
	int rank; /* in MPI_COMM_WORLD */
	_Atomic uint64_t ran;
	_Atomic uint64_t passed_on;
} library;

void library_bind_once(void);

OL_INLINE void library_bind(void)
{
	if (ol_unlikely(!atomic_load_explicit(&library.bound, memory_order_acquire)))
		library_bind_once();
}

OL_INLINE void library_count(_Atomic uint64_t *count)
{
	if (library.threads)
		atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
	else
		atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1,
				      memory_order_relaxed);
}

/*
 * The MPI's function of that name, which `cache` remembers. A function of MPI 4 needs a `stand_in`
 * for older MPIs: programs such as mpi4py call whatever they find in the process, so also its
 * wrapper.
 */
void *own_function(void *_Atomic *cache, const char *name, void *stand_in);

/* For a failure after which the ranks could no longer agree. */
_Noreturn OL_PRINTF(1, 2) void give_up(const char *format, ...);

/* Zeroed memory, or the end of the job. */
void *allocate(size_t count, size_t size);

#define EXPORT __attribute__((visibility("default")))

/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are lists */
/* Begins the definition of a function under both its names. */
#define WRAPPER(name, parameters)                                                                  \
	EXPORT int PMPI_##name parameters;                                                         \
	EXPORT int MPI_##name parameters __attribute__((alias("PMPI_" #name)));                    \
	int PMPI_##name parameters

/* In a wrapper that declares `static void *_Atomic own`: calls the MPI's function. */
#define CALL_OWN(name, arguments) CALL_OWN_OR(name, NULL, arguments)
#define CALL_OWN_OR(name, stand_in, arguments)                                                     \
	((__typeof__(PMPI_##name) *)own_function(&own, "PMPI_" #name, stand_in)) arguments
/* NOLINTEND(bugprone-macro-parentheses) */

#endif

/* Counts calls, bytes and time for each MPI function, when preloaded. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "mpi/abi/words.h"
#include "mpi/profile/layout.h"
#include "stats/identity.h"
#include "stats/publish.h"

static struct profile_area private_area;
static struct profile_area *area = &private_area;

/* Where the MPI was found, if the application loaded it privately, as Python modules do. */
static void *_Atomic private_library;

/* Open MPI's MPI_COMM_WORLD; NULL under any other MPI. */
static word open_mpi_world;

static void publish(void)
{
	struct ol_identity identity;
	struct rlimit limit;
	void *memory = MAP_FAILED;

	open_mpi_world =
		dlsym(private_library ? private_library : RTLD_DEFAULT, "ompi_mpi_comm_world");
	/* Past this limit ftruncate would raise SIGXFSZ. */
	const bool fits = getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur >= sizeof(*area);
	const int fd = memfd_create(OL_STATS_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd >= 0 && fits && !ftruncate(fd, sizeof(*area)) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		memory = mmap(NULL, sizeof(*area), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED) {
		fputs("onload: cannot create shared memory, so MPI calls are not profiled\n",
		      stderr);
		if (fd >= 0)
			close(fd);
		return;
	}
	area = memory;
	ol_identity_read(&identity);
	ol_stats_publish(fd, &area->preamble, PROFILE_MAGIC, &identity);
}

static OL_COLD void *look_up(const char *name, const void *caller)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	void *function = dlsym(private_library ? private_library : RTLD_DEFAULT, name);
	Dl_info origin;

	if (!function && dladdr(caller, &origin)) {
		void *library = dlopen(origin.dli_fname, RTLD_LAZY | RTLD_NOLOAD);

		function = library ? dlsym(library, name) : NULL;
		if (function)
			private_library = library;
	}
	/*
	 * The call can neither be made nor refused: the dynamic linker would end the
	 * process too.
	 */
	if (!function) {
		fprintf(stderr, "onload: this MPI has no %s; run without the profiler\n", name);
		_exit(127);
	}
	pthread_once(&once, publish);
	return function;
}

OL_INLINE void *resolve(void *_Atomic *cache, const char *name)
{
	if (ol_unlikely(!*cache))
		*cache = look_up(name, __builtin_return_address(0));
	return *cache;
}

/* Of an argument that is an int. */
#define NUMBER(argument) ((int)(intptr_t)(argument))

static int ask(void *_Atomic *cache, const char *name, word handle)
{
	int answer = 0;

	((int (*)(word, int *))resolve(cache, name))(handle, &answer);
	return answer > 0 ? answer : 0;
}

static int members(word communicator)
{
	static void *_Atomic size;

	return ask(&size, "PMPI_Comm_size", communicator);
}

static int partners(word communicator)
{
	static void *_Atomic test_inter;
	static void *_Atomic remote_size;

	if (ask(&test_inter, "PMPI_Comm_test_inter", communicator))
		return ask(&remote_size, "PMPI_Comm_remote_size", communicator);
	return members(communicator);
}

/* Asking about a type that the call ignored could end the job, so the callers rule that out. */
static uint64_t bytes_of(int64_t count, word type)
{
	static void *_Atomic type_size;
	int64_t size = 0;

	if (count <= 0)
		return 0;
	((int (*)(word, int64_t *))resolve(&type_size, "PMPI_Type_size_x"))(type, &size);
	return size > 0 ? (uint64_t)count * (uint64_t)size : 0;
}

static uint64_t summed(const int *counts, word type, int length)
{
	int64_t count = 0;

	for (int i = 0; i < length; i++)
		count += counts[i];
	return bytes_of(count, type);
}

/* MPI_IN_PLACE is -1 in MPICH, and 1 in Open MPI and the standard ABI. */
static bool is_in_place(word buffer)
{
	return (intptr_t)buffer == -1 || (intptr_t)buffer == 1;
}

/* MPI_PROC_NULL and MPI_ROOT are negative in all of them. */
#define sized(count, type) bytes_of(NUMBER(count), type)
#define sent(count, type, rank) (NUMBER(rank) < 0 ? 0 : sized(count, type))
#define rooted(buffer, count, type, root) (is_in_place(buffer) ? 0 : sent(count, type, root))

/* Several threads may be in MPI at once. The reader needs no order among the values. */
#define STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELAXED)
#define ADD(field, value) __atomic_fetch_add(&(field), value, __ATOMIC_RELAXED)

/* The numbers are MPICH's and the standard ABI's. */
static bool is_world(word communicator)
{
	if (open_mpi_world && communicator == open_mpi_world)
		return true;
	return (intptr_t)communicator == 0x101 ||
	       (!open_mpi_world && NUMBER(communicator) == 0x44000000);
}

/* In each of these calls the peer is followed by the tag and the communicator. */
static const struct {
	enum profile_await awaits;
	unsigned peer_argument;
} blocking_calls[PROFILE_FUNCTION_COUNT] = {
	[PROFILE_Send] = {PROFILE_AWAITS_SEND, 3},   [PROFILE_Rsend] = {PROFILE_AWAITS_SEND, 3},
	[PROFILE_Ssend] = {PROFILE_AWAITS_SEND, 3},  [PROFILE_Recv] = {PROFILE_AWAITS_RECEIVE, 3},
	[PROFILE_Probe] = {PROFILE_AWAITS_PROBE, 0}, [PROFILE_Mprobe] = {PROFILE_AWAITS_PROBE, 0},
};

OL_INLINE uint64_t enter(enum profile_function function, const word *arguments)
{
	const word *envelope = arguments + blocking_calls[function].peer_argument;
	const uint64_t now = ol_now();

	STORE(area->envelope.awaits, blocking_calls[function].awaits);
	if (blocking_calls[function].awaits != PROFILE_AWAITS_OTHER) {
		STORE(area->envelope.peer, NUMBER(envelope[0]));
		STORE(area->envelope.tag, NUMBER(envelope[1]));
		STORE(area->envelope.in_world, is_world(envelope[2]));
	}
	STORE(area->entered, function);
	STORE(area->entered_at, now);
	return now;
}

static void leave(enum profile_function function, uint64_t entered_at)
{
	struct profile_counts *counts = &area->functions[function];

	STORE(area->entered_at, 0);
	ADD(counts->calls, 1);
	ADD(counts->nanoseconds, ol_now() - entered_at);
}

static void count_bytes(enum profile_function function, uint64_t bytes)
{
	if (bytes)
		ADD(area->functions[function].bytes, bytes);
}

#define WRAP(name, group, arguments, bytes)                                                        \
	__attribute__((visibility("default"))) int MPI_##name(LIST_##arguments(word, void));       \
	int MPI_##name(LIST_##arguments(word, void))                                               \
	{                                                                                          \
		static void *_Atomic cache;                                                        \
		__typeof__(MPI_##name) *real = resolve(&cache, "PMPI_" #name);                     \
		const uint64_t entered_at =                                                        \
			enter(PROFILE_##name, (const word[]){LIST_##arguments(, NULL)});           \
		const int error = real(LIST_##arguments(, ));                                      \
                                                                                                   \
		leave(PROFILE_##name, entered_at);                                                 \
		if (!error)                                                                        \
			count_bytes(PROFILE_##name, bytes);                                        \
		return error;                                                                      \
	}

PROFILE_FUNCTIONS(WRAP)

#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

/* The kernel's default ceiling on descriptors. Untouched pages of the bitmap cost nothing. */
#define FD_LIMIT (1 << 20)
#define SIZE_SEALS (F_SEAL_SHRINK | F_SEAL_GROW)

static _Atomic uint64_t adopted[FD_LIMIT / 64];

static void close_adopted(void)
{
	for (size_t word = 0; word < ol_count_of(adopted); word++) {
		if (!atomic_load_explicit(&adopted[word], memory_order_relaxed))
			continue;
		for (uint64_t bits = atomic_exchange(&adopted[word], 0); bits; bits &= bits - 1)
			close((int)(word * 64) + __builtin_ctzll(bits));
	}
}

static void handle_forks(void)
{
	pthread_atfork(NULL, NULL, close_adopted);
}

int ol_fd_adopt(int fd, const char *action)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (fd < 0)
		return ol_fail_system(errno, action);
	pthread_once(&once, handle_forks);
	if (fd < FD_LIMIT)
		atomic_fetch_or(&adopted[fd / 64], UINT64_C(1) << (fd % 64));
	return fd;
}

void ol_fd_forget(int fd)
{
	if (fd >= 0 && fd < FD_LIMIT)
		atomic_fetch_and(&adopted[fd / 64], ~(UINT64_C(1) << (fd % 64)));
}

void ol_fd_close(int *fd)
{
	if (*fd >= 0) {
		ol_fd_forget(*fd);
		close(*fd);
	}
	*fd = -1;
}

int ol_memfd_create(const char *name, size_t size)
{
	struct rlimit limit;

	/* Past this limit ftruncate would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size) {
		ol_alert("cannot create %zu bytes of shared memory under a file size limit of %llu "
			 "bytes; raise `ulimit -f`",
			 size, (unsigned long long)limit.rlim_cur);
		return -FI_ENOSPC;
	}
	int fd = ol_fd_adopt(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING),
			     "create shared memory");
	if (fd < 0)
		return fd;
	if (ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, SIZE_SEALS | F_SEAL_SEAL)) {
		const int error = ol_fail_system(errno, "size shared memory");

		ol_fd_close(&fd);
		return error;
	}
	return fd;
}

void *ol_memfd_map(int fd, size_t size)
{
	const int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;

	if (seals < 0 || fstat(fd, &status)) {
		ol_fail_system(errno, "check shared memory");
		return NULL;
	}
	/* A file that could shrink would turn an access into SIGBUS. */
	if ((seals & SIZE_SEALS) != SIZE_SEALS || (size_t)status.st_size != size) {
		ol_warn("shared memory is not a sealed file of %zu bytes", size);
		return NULL;
	}
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED) {
		ol_fail_system(errno, "map shared memory");
		return NULL;
	}
	madvise(memory, size, MADV_DONTFORK);
	return memory;
}

int ol_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	const int error = ol_thread_create(thread, name, run, argument);

	if (error) {
		struct rlimit limit = {0};

		getrlimit(RLIMIT_NPROC, &limit);
		ol_alert(
			"cannot start the thread %s: out of memory; free some. Or the user's limit "
			"of %lld threads is reached; raise `ulimit -u`, or the job's pids.max",
			name, (long long)limit.rlim_cur);
		return -FI_ENOMEM;
	}
	return 0;
}

/*
 * A random number from the secret that the kernel gives each program. libsodium's generator is not
 * used, since it may abort.
 */
static uint64_t derived_random(void)
{
	static _Atomic uint64_t count;
	const uint64_t input[] = {count++, (uint64_t)getpid(), ol_now()};
	uint64_t value;

	crypto_shorthash((uint8_t *)&value, (const uint8_t *)input, sizeof(input),
			 (const uint8_t *)getauxval(AT_RANDOM));
	return value;
}

uint64_t ol_random(void)
{
	uint64_t value = 0;

	while (!value)
		if (getrandom(&value, sizeof(value), 0) != sizeof(value))
			value = derived_random();
	return value;
}

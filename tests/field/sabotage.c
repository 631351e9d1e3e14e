/*
 * System calls are stopped by a seccomp filter and decided by the main thread, so those that libc
 * and libibverbs make for the provider are failed too.
 */
#include "tests/field/sabotage.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/field/field.h"

/*
 * These only give back, wait or look, and need nothing that can run out; or, as brk,
 * give no errno.
 */
static const int infallible[] = {
	SYS_brk,
	SYS_clock_gettime,
	SYS_clock_nanosleep,
	SYS_close,
	SYS_epoll_pwait,
	SYS_exit,
	SYS_futex,
	SYS_geteuid,
	SYS_getpid,
	SYS_getppid,
	SYS_gettid,
	SYS_getuid,
	SYS_munmap,
	SYS_prlimit64,
	SYS_rseq,
	SYS_rt_sigaction,
	SYS_rt_sigprocmask,
	SYS_sched_yield,
	SYS_set_robust_list,
	SYS_timerfd_settime,
	SYS_write,
#ifdef SYS_epoll_wait
	SYS_epoll_wait,
#endif
};

static const int make_descriptors[] = {SYS_epoll_create1, SYS_eventfd2, SYS_memfd_create,
				       SYS_openat,	  SYS_socket,	SYS_timerfd_create,
				       SYS_userfaultfd};

static struct sabotage *_Atomic plan;
static void *(*victim)(void *);
static atomic_int listener;
static atomic_long blocks;
static void *_Atomic own_blocks[1024];

static bool is_among(int kind, const int *kinds, size_t count)
{
	while (count && kinds[count - 1] != kind)
		count--;
	return count;
}

int error_of(int kind)
{
	if (kind == SYS_clone || kind == SYS_clone3)
		return EAGAIN;
	return is_among(kind, make_descriptors, COUNT(make_descriptors)) ? EMFILE : ENOMEM;
}

static bool is_its_turn(int kind)
{
	return plan->armed && ++plan->seen[kind] == plan->turn && kind == plan->kind;
}

/* A sanitizer's own calls come from the program's text. */
static bool may_fail(const struct seccomp_data *call)
{
	extern const char text_start[] __asm__("__executable_start");
	extern const char text_end[] __asm__("etext");

	if (call->instruction_pointer >= (uintptr_t)text_start &&
	    call->instruction_pointer < (uintptr_t)text_end)
		return false;
	return call->nr < ALLOCATION && !is_among(call->nr, infallible, COUNT(infallible)) &&
	       (call->nr != SYS_epoll_ctl || call->args[1] == EPOLL_CTL_ADD);
}

static void *run_victim(void *argument)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, plan->kind, 0, plan->turn ? 1 : 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	listener =
		(int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
			     &(struct sock_fprog){COUNT(steps), steps});
	assert_true(listener > 0);
	return victim(argument);
}

void run_sabotaged(struct sabotage *wanted, void *(*body)(void *))
{
	pthread_t thread;

	plan = wanted;
	victim = body;
	OK(pthread_create(&thread, NULL, run_victim, wanted));
	while (!listener)
		pause_us(50);
	for (;;) {
		struct seccomp_notif call = {0};

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
			continue;
		struct seccomp_notif_resp answer = {.id = call.id};

		if (may_fail(&call.data) && is_its_turn(call.data.nr))
			answer.error = -error_of(call.data.nr);
		else
			answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
}

long blocks_in_use(void)
{
	return blocks;
}

long own_blocks_in_use(void)
{
	long count = 0;

	for (size_t i = 0; i < COUNT(own_blocks); i++)
		count += own_blocks[i] != NULL;
	return count;
}

#ifdef __has_feature
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZER_ALLOCATES
#endif
#endif

#if !defined(SANITIZER_ALLOCATES) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

static bool is_the_providers(const void *caller)
{
	Dl_info place;

	return plan && plan->armed && dladdr(caller, &place) &&
	       strstr(place.dli_fname, "libonload-fi");
}

static bool must_fail(const void *caller)
{
	if (!plan || (plan->turn && plan->kind != ALLOCATION) || !is_the_providers(caller) ||
	    !is_its_turn(ALLOCATION))
		return false;
	errno = ENOMEM;
	return true;
}

static void replace_own(void *old, void *block)
{
	for (size_t i = 0; i < COUNT(own_blocks); i++)
		if (own_blocks[i] == old &&
		    atomic_compare_exchange_strong(&own_blocks[i], &(void *){old}, block))
			return;
}

static void *owned(void *block, const void *caller)
{
	if (block && is_the_providers(caller))
		replace_own(NULL, block);
	return block;
}

static void *counted(void *block)
{
	blocks += block != NULL;
	return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

#define UNLESS_FAILING(call)                                                                       \
	(must_fail(__builtin_return_address(0)) ? NULL : owned(call, __builtin_return_address(0)))

void *malloc(size_t size)
{
	return UNLESS_FAILING(counted(__libc_malloc(size)));
}

void *calloc(size_t count, size_t size)
{
	return UNLESS_FAILING(counted(__libc_calloc(count, size)));
}

void *realloc(void *old, size_t size)
{
	if (plan && old)
		replace_own(old, NULL);
	return UNLESS_FAILING(old ? __libc_realloc(old, size) : counted(__libc_malloc(size)));
}

void *reallocarray(void *old, size_t count, size_t size)
{
	return UNLESS_FAILING(realloc(old, count * size));
}

char *strdup(const char *text)
{
	char *copy = UNLESS_FAILING(malloc(strlen(text) + 1));

	return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void *aligned_alloc(size_t alignment, size_t size)
{
	return UNLESS_FAILING(counted(__libc_memalign(alignment, size)));
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
	*block = UNLESS_FAILING(counted(__libc_memalign(alignment, size)));
	return *block ? 0 : ENOMEM;
}

void free(void *block)
{
	if (plan && block)
		replace_own(block, NULL);
	blocks -= block != NULL;
	__libc_free(block);
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

#endif

#include "base/thread.h"

#include <dlfcn.h>
#include <signal.h>

#include "base/compiler.h"

/* Nearly all of it is for the program's fault handlers. */
#define STACK_BYTES (256 * OL_KIB)

/*
 * glibc takes the program's thread-local storage out of each stack, and only this private function
 * tells how much that is. Other C libraries add it to the size themselves.
 */
static size_t stack_overhead(const pthread_attr_t *attributes)
{
	size_t (*const minimum)(const pthread_attr_t *) =
		dlsym(RTLD_DEFAULT, "__pthread_get_minstack");

	return minimum ? minimum(attributes) : 0;
}

/* If a thread raises one of these while it is blocked, the kernel kills the process. */
static void leave_out_faults(sigset_t *signals)
{
	static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};

	for (size_t i = 0; i < ol_count_of(faults); i++)
		sigdelset(signals, faults[i]);
}

int ol_thread_create(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	pthread_attr_t attributes;
	sigset_t blocked;
	sigset_t saved;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES + stack_overhead(&attributes));
	sigfillset(&blocked);
	leave_out_faults(&blocked);
	pthread_sigmask(SIG_SETMASK, &blocked, &saved);
	const int error = pthread_create(thread, &attributes, run, argument);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	pthread_attr_destroy(&attributes);
	if (!error)
		pthread_setname_np(*thread, name);
	return error;
}

/* Living in someone else's process: forks, signals and sandboxes. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include "tests/field/field.h"

/* As a container's profile does, for all threads of this process. A `first` of -1 is any. */
static void deny_call(int number, int first, int error)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first, 0, first >= 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
		   &(struct sock_fprog){COUNT(rules), rules}));
}

static void deny_cross_copy(struct peer *peer, fi_addr_t parent, size_t unused)
{
	deny_call(SYS_process_vm_readv, -1, EPERM);
}

TEST(links_other_than_udp_need_no_ip, ALONE | NOT_IP)
{
	unsetenv("FI_ONLOAD_IFACE");
	deny_call(SYS_socket, AF_INET, EAFNOSUPPORT);
	deny_call(SYS_socket, AF_INET6, EAFNOSUPPORT);
	PAIR(a, b);
	HERE(exchange(a, b, LARGE));
}

TEST(udp_needs_no_unix_sockets, ALONE | UDP_ONLY)
{
	deny_call(SYS_socket, AF_UNIX, EAFNOSUPPORT);
	PAIR(a, b, .links = "");
	HERE(exchange(a, b, LARGE));
	assert_true(was_alerted("without the shm link"));
}

TEST(denied_cross_process_copy_falls_back, ALONE | NOT_VERBS | NOT_IP)
{
	const size_t sizes[] = {8, LARGE, HUGE, (at_full_scale() ? 16 : 4) * (size_t)HUGE};
	struct remote remotes[] = {REMOTE(), REMOTE()};
	struct peer *a = PEER();

	for (size_t late = 0; late < COUNT(remotes); late++) {
		struct remote *b = &remotes[late];

		introduce_remote(a, b);
		forget_messages();
		if (late)
			ECHO(a, b, LARGE);
		ORDER(b, deny_cross_copy, 0);
		/* A sender that is away is one whose memory is read. */
		while (!was_said("process_vm_readv")) {
			POST(fi_write(a->ep, blank(LARGE), LARGE, NULL, b->address,
				      b->region.address, b->region.key, SENT));
			pause_us(20000);
			DONE(a, SENT);
		}
		FOR_EACH(size, sizes)
		ECHO(a, b, *size);
		assert_in_range(times_said("process_vm_readv"), 1, 2);
		finish_remote(b);
	}
}

static fsblkcnt_t room_in_dev_shm(void)
{
	struct statvfs usage;

	OK(statvfs("/dev/shm", &usage));
	return usage.f_bavail;
}

/* The suite runs this with a small /dev/shm too, and with a full one. */
TEST(thirty_two_ranks_need_no_room_in_dev_shm, ALONE | ENGINE | NOT_VERBS | NOT_IP | HEAVY)
{
	const fsblkcnt_t room = room_in_dev_shm();
	struct remote ranks[31];

	for (size_t i = 0; i < COUNT(ranks); i++)
		ranks[i] = REMOTE();
	struct peer *a = PEER();

	for (size_t i = 0; i < COUNT(ranks); i++) {
		introduce_remote(a, &ranks[i]);
		ECHO(a, &ranks[i], at_full_scale() ? HUGE : HUGE / 8);
	}
	assert_int_equal(room_in_dev_shm(), room);
	FOR_EACH(rank, ranks)
	finish_remote(rank);
}

static void send_under_memlock(size_t limit, const char *links, enum fi_onload_link expected)
{
	const size_t size = at_full_scale() ? 256 << 20 : LARGE;

	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}));
	PAIR(a, b, .links = links);
	HERE(exchange(a, b, size));
	assert_true(traffic(b->ep, expected).rx_bytes >= size);
}

TEST(a_memlock_limit_of_64_kib_leaves_the_other_links, ALONE | ENGINE | NOT_UD | NO_LINK)
{
	if (configuration.verbs)
		send_under_memlock(64 << 10, "rc,ud,udp", FI_ONLOAD_LINK_UDP);
	else
		send_under_memlock(64 << 10, NULL, configuration.link);
}

/* tests/verbs has this for rc. */
TEST(a_memlock_limit_of_8_mib_is_enough_for_ud, ALONE | ENGINE | PACKETS | NOT_IP)
{
	send_under_memlock(8 << 20, NULL, FI_ONLOAD_LINK_UD);
}

static void leave_by_exit(void)
{
	exit(0);
}

static void leave_by_exec(void)
{
	execlp("true", "true", NULL);
}

static void use_fresh_endpoints(void)
{
	forget_peers();
	PAIR(first, second);
	HERE(exchange(first, second, LARGE));
	close_peers();
	_exit(0);
}

/* Sanitizers allow no new thread after such a fork, and take the parent's objects for leaks. */
TEST(forks_leave_transfers_alone, ALONE | HEAVY)
{
	static void (*const children[])(void) = {leave_by_exit, leave_by_exec, use_fresh_endpoints};

	PAIR(a, b);
	FOR_EACH(child, children)
	{
		void *into = blank(HUGE);

		RECEIVE(b, into, HUGE);
		SEND(a, b, patterned(HUGE, 5), HUGE);
		const pid_t pid = fork_dependent();
		if (!pid) {
			(*child)();
			_exit(1);
		}
		HERE(join((struct child){pid, -1}));
		DONE(a, SENT);
		DONE(b, RECEIVED);
		assert_pattern(into, HUGE, 5);
		HERE(exchange(b, a, LARGE));
	}
}

static void leave_an_orphan(struct peer *peer, fi_addr_t parent, size_t pipe_end)
{
	const pid_t pid = fork();

	assert_true(pid >= 0);
	if (!pid)
		_exit(read((int)pipe_end, &(char){0}, 1) != 1);
}

TEST(a_forked_child_does_not_hide_a_death, ALONE | NOT_UD)
{
	int ends[2];

	OK(pipe(ends));
	struct remote b = REMOTE();
	setenv("FI_ONLOAD_PEER_TIMEOUT", "60 min", 1);
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	ORDER(&b, leave_an_orphan, ends[0]);
	kill_remote(&b);
	POST(fi_tsend(a->ep, blank(LARGE), LARGE, NULL, b.address, 1, SENT));
	HERE(assert_lost(a, SENT, &b));
	GIVES(write(ends[1], "", 1), 1);
}

static atomic_uint signals_here;
static atomic_uint signals_elsewhere;

static void count_signal(int number)
{
	atomic_fetch_add(gettid() == getpid() ? &signals_here : &signals_elsewhere, 1);
}

TEST(signals_stay_the_applications, ALONE)
{
	struct sigaction before[NSIG] = {0};
	timer_t timer;
	sigset_t ours;

	/* Without SA_RESTART, so that system calls are interrupted. */
	OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL));
	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &before[number]);
	OK(timer_create(CLOCK_MONOTONIC,
			&(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1},
			&timer));
	OK(timer_settime(timer, 0, &(struct itimerspec){{0, 500000}, {0, 1}}, NULL));
	PAIR(a, b);
	while (signals_here < 20)
		HERE(exchange(a, b, LARGE));

	/* Now only a thread of the provider could take it. */
	sigemptyset(&ours);
	sigaddset(&ours, SIGUSR1);
	OK(pthread_sigmask(SIG_BLOCK, &ours, NULL));
	idle(20);
	HERE(exchange(b, a, LARGE));
	OK(timer_delete(timer));
	assert_int_equal(signals_elsewhere, 0);
	for (int number = 1; number < NSIG; number++) {
		struct sigaction after = {0};

		sigaction(number, NULL, &after);
		assert_true(after.sa_handler == before[number].sa_handler);
	}
}

static char *guarded;

static void open_pages(int number, siginfo_t *fault, void *unused)
{
	if ((uintptr_t)((char *)fault->si_addr - guarded) >= HUGE)
		abort();
	mprotect(guarded, HUGE, PROT_READ | PROT_WRITE);
}

/* Garbage collectors and checkpointers protect pages, and open each when it is touched. */
TEST(the_applications_fault_handler_opens_a_buffer, ALONE | NOT_VERBS | HEAVY)
{
	static const size_t sizes[] = {SMALL, MEDIUM, LARGE, HUGE};

	guarded = mmap(NULL, HUGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	OK(sigaction(SIGSEGV,
		     &(struct sigaction){.sa_sigaction = open_pages, .sa_flags = SA_SIGINFO},
		     NULL));
	PAIR(a, b);
	FOR_EACH(size, sizes)
	{
		void *into = blank(*size);

		OK(mprotect(guarded, HUGE, PROT_READ));
		RECEIVE(b, guarded, *size);
		/* An urgent message, so that the engine is the one to store it. */
		SEND(a, b, patterned(*size, *size), *size, .flags = FI_DELIVERY_COMPLETE);
		pause_us(20000);
		DONE(a, SENT);
		DONE(b, RECEIVED);

		OK(mprotect(guarded, HUGE, PROT_NONE));
		RECEIVE(a, into, *size);
		SEND(b, a, guarded, *size);
		pause_us(20000);
		DONE(b, SENT);
		DONE(a, RECEIVED);
		assert_pattern(into, *size, *size);
	}
}

/* Sites set `ulimit -s` to gigabytes for Fortran, and that becomes each new thread's default. */
TEST(threads_have_small_stacks, ALONE | ENGINE | HEAVY)
{
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	OK(pthread_attr_setstacksize(&attributes, (size_t)64 << 30));
	OK(pthread_setattr_default_np(&attributes));
	OK(setrlimit(RLIMIT_AS, &(struct rlimit){(size_t)32 << 30, (size_t)32 << 30}));
	PAIR(a, b);
	HERE(exchange(a, b, LARGE));
}

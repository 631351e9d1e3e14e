/* A sender that is killed or stopped in the middle of writing a frame. */
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "tests/field/field.h"

enum {
	IN_A_RING = 400,
	FATE_TAG = 5
};

static void die(int number)
{
	kill(getpid(), SIGKILL);
}

/* The provider's copy runs into a page that cannot be read. */
static void send_into_a_wall(struct peer *peer, fi_addr_t parent, size_t size)
{
	const size_t room = 64 << 10;
	char *pages =
		mmap(NULL, 2 * room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_true(pages != MAP_FAILED);
	OK(mprotect(pages + room, room, PROT_NONE));
	OK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = die}, NULL));
	POST(fi_tsend(peer->ep, patterned(size, 1), size, NULL, parent, FATE_TAG, SENT));
	DONE(peer, SENT);
	/* So that the next is sent by this thread: the engine takes no signals. */
	send_tag(peer, parent, FATE_TAG + 1);
	idle(20);
	POST(fi_tsend(peer->ep, pages + room - size / 2, size, NULL, parent, FATE_TAG, SENT));
	fail_msg("%s", "the message was not copied");
}

TEST(a_kill_while_a_frame_is_written_harms_nothing, ALONE)
{
	static const size_t sizes[] = {IN_A_RING, MEDIUM};
	struct remote senders[] = {REMOTE(), REMOTE()};

	PAIR(a, c);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		const struct message message = {blank(sizes[i]), sizes[i], .tag = FATE_TAG};
		int status;

		introduce_remote(a, &senders[i]);
		ECHO(a, &senders[i], SMALL);
		begin_order(&senders[i], send_into_a_wall, sizes[i]);
		UNTIL(waitpid(senders[i].child.pid, &status, WNOHANG));
		assert_int_equal(status, SIGKILL);
		HERE(exchange(c, a, sizes[i]));
		POST(try_receive(a->ep, senders[i].address, &message));
		DONE(a, RECEIVED);
		assert_pattern(message.data, message.size, 1);
		POST(try_receive(a->ep, senders[i].address, &message));
		HERE(assert_lost(a, RECEIVED, &senders[i]));
		HERE(exchange(a, c, sizes[i]));
	}
}

/* Stops before and after the send, as marks for its tracer. */
static void send_traced(struct peer *peer, fi_addr_t parent, size_t size)
{
	const void *data = patterned(size, 2);

	OK(ptrace(PTRACE_TRACEME, 0, NULL, NULL));
	raise(SIGSTOP);
	const ssize_t result = fi_tsend(peer->ep, data, size, NULL, parent, FATE_TAG, SENT);

	raise(SIGSTOP);
	assert_code(result, 0);
	DONE(peer, SENT);
}

static int next_stop(pid_t pid)
{
	int status;

	GIVES(waitpid(pid, &status, 0), pid);
	assert_true(WIFSTOPPED(status));
	return WSTOPSIG(status);
}

/* To shared memory, a process that is stopped at an instruction is as one that was killed there. */
TEST(no_instruction_of_a_send_holds_up_another_sender, ALONE | CALLER | NOT_VERBS | NOT_IP | HEAVY)
{
	static const size_t sizes[] = {IN_A_RING, 2 * IN_A_RING};
	struct remote b = REMOTE();
	const pid_t pid = b.child.pid;

	PAIR(a, c);
	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	FOR_EACH(size, sizes)
	{
		void *into = blank(*size), *other = blank(*size);
		unsigned steps = 0;

		RECEIVE(a, into, *size, .tag = FATE_TAG, .context = into);
		begin_order(&b, send_traced, *size);
		GIVES(next_stop(pid), SIGSTOP);
		do {
			fill_pattern(other, *size, steps);
			SEND(c, a, other, *size);
			DONE(c, SENT);
			RECEIVE(a, memset(other, 0, *size), *size);
			DONE(a, RECEIVED);
			assert_pattern(other, *size, steps++);
			OK(ptrace(PTRACE_SINGLESTEP, pid, NULL, NULL));
		} while (next_stop(pid) == SIGTRAP);
		assert_true(steps > 50);
		assert_int_equal(DONE(a, into).len, *size);
		assert_pattern(into, *size, 2);
		OK(ptrace(PTRACE_DETACH, pid, NULL, NULL));
		end_order(&b);
	}
	finish_remote(&b);
}

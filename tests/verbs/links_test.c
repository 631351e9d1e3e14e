/* The rc and ud links on a real device. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/engine.h"
#include "link/verbs/memlock.h"
#include "tests/verbs/changes.h"
#include "tests/verbs/rig.h"

#define REMOTE (OL_REG_REMOTE_READ | OL_REG_REMOTE_WRITE)

static struct rig *a;
static struct rig *b;
static struct end near;
static struct end far;
static char *target; /* b's, of CHANGE_SIZE bytes */
static struct ol_reg *exposed;

static int open_rigs(void **state)
{
	a = rig_open();
	b = rig_open();
	target = map_pages(CHANGE_SIZE);
	exposed = ol_device_expose(b->device, target, CHANGE_SIZE, REMOTE);
	return !exposed;
}

static int close_rigs(void **state)
{
	end_close(&near);
	end_close(&far);
	ol_device_withdraw(b->device, exposed);
	munmap(target, CHANGE_SIZE);
	rig_close(a);
	rig_close(b);
	return 0;
}

static void connect_over(struct ol_link *from, struct ol_link *to)
{
	end_close(&near);
	end_close(&far);
	ends_connect(&near, from, &far, to);
}

/* Returns the copy's error. */
static int rdma(unsigned flags, void *local, const struct ol_reg *reg, size_t length,
		const void *remote, uint32_t key)
{
	struct transfer transfer;

	transfer_init(&transfer, flags, local, reg, length, remote, key);
	transfer_start(&transfer, &near);
	await(transfer.completions);
	return transfer.error;
}

static void copy_pinned(unsigned flags, char *local)
{
	const unsigned access = flags & OL_RDMA_WRITE ? 0 : OL_REG_LOCAL_WRITE;
	struct ol_reg *reg = a->rc->rdma->make_reg(a->rc, local, CHANGE_SIZE, access);

	assert_non_null(reg);
	assert_int_equal(rdma(flags, local, reg, CHANGE_SIZE, target, exposed->remote_key), 0);
	a->rc->rdma->drop_reg(a->rc, reg);
	assert_int_equal(memcmp(local, target, CHANGE_SIZE), 0);
}

static void first_contact_needs_only_a_name(void **state)
{
	char message[OL_CM_MSG_MAX];

	for (unsigned i = 1; i <= 2; i++) {
		const size_t length = i == 1 ? sizeof(message) : 1;

		memset(message, (int)i, length);
		assert_int_equal(
			a->ud->ops->send_cm_msg(a->ud, &b->host.name, message, length, NULL), 0);
		await(b->cm_msg_count == i);
		assert_int_equal(b->cm_msg_length, length);
		assert_memory_equal(b->cm_msg, message, length);
	}
}

static void frames_of_every_size_arrive(void **state)
{
	for (int over_rc = 0; over_rc < 2; over_rc++) {
		connect_over(over_rc ? a->rc : a->ud, over_rc ? b->rc : b->ud);
		for (size_t length = 4; length < near.channel->frame_max;
		     length += length / 8 + 1) {
			end_send(&near, length, OL_FRAME_MORE);
			end_send(&near, near.channel->frame_max - length + 4, OL_FRAME_MORE);
			end_send(&far, length, 0);
			await(far.received == near.sent && near.received == far.sent);
		}
		await(near.channel->drained(near.channel));
	}
}

/* Requests of several blocks are in the queue, and as many again wait for its doorbell. */
static void a_completion_counts_no_request_that_is_still_chained(void **state)
{
	connect_over(a->rc, b->rc);
	struct ol_sq *sq = end_sq(&near);

	for (unsigned i = 0; i < 3; i++)
		end_send(&near, 100, 0);
	ol_sq_force_signal(sq);
	while (far.received < 3)
		ol_progress_turn(&b->progress);
	for (unsigned i = 0; i < 3; i++)
		assert_true(end_try_send(&near, 8, OL_FRAME_MORE));
	await(sq->finished);
	assert_int_equal(sq->finished, 4);
	await(far.received == near.sent);
}

static void a_frame_without_its_token_is_dropped(void **state)
{
	connect_over(a->ud, b->ud);
	struct ol_conn_param wrong = {.token = far.param.token ^ 1U << 20};

	assert_int_equal(a->ud->ops->join(near.channel, &wrong, NULL), 0);
	end_send(&near, 100, 0);
	assert_int_equal(a->ud->ops->join(near.channel, &far.param, NULL), 0);
	near.sent = 0;
	end_send(&near, 8, 0);
	await(far.received);
}

static bool b_would_wake(int milliseconds)
{
	struct pollfd ready = {.fd = b->progress.epoll_fd, .events = POLLIN};

	return poll(&ready, 1, milliseconds) == 1;
}

/* Sends while b is away. */
static void send_unheard(unsigned count, unsigned flags)
{
	for (unsigned i = 0; i < count; i++)
		assert_true(end_try_send(&near, 8, flags));
	while (!near.channel->drained(near.channel))
		ol_progress_turn(&a->progress);
}

static void only_urgent_frames_wake_the_receiver(void **state)
{
	connect_over(a->rc, b->rc);
	await(ol_progress_prepare_sleep(&b->progress));
	send_unheard(4, 0);
	assert_false(b_would_wake(0));
	send_unheard(1, OL_FRAME_URGENT);
	assert_true(b_would_wake(60000));
}

static void the_receive_queue_wakes_its_owner_and_never_loses_a_frame(void **state)
{
	assert_true(b->stats.buffer_bytes < OL_MIB);
	connect_over(a->rc, b->rc);
	await(ol_progress_prepare_sleep(&b->progress));
	const unsigned buffers = b->iface->srq.bufpool.count;

	/* It warns when a quarter are left. */
	for (unsigned i = 0; i <= buffers * 3 / 16; i++)
		send_unheard(4, 0);
	assert_true(b_would_wake(60000));
	/* These find no buffer, and are sent again until they do. */
	for (unsigned i = 0; i < 60; i++)
		assert_true(end_try_send(&near, 8, 0));
	await(far.received == near.sent);
}

static void copies_are_staged_or_pinned(void **state)
{
	static const size_t lengths[] = {1,
					 8,
					 28,
					 29,
					 220,
					 221,
					 257,
					 4096,
					 OL_BUFFER_SIZE,
					 OL_BUFFER_SIZE + 1,
					 OL_STAGED_MAX};
	char *local = map_pages(CHANGE_SIZE);

	connect_over(a->rc, b->rc);
	for (unsigned i = 0; i < 3 * ol_count_of(lengths); i++) {
		const unsigned flags = (unsigned[]){0, OL_RDMA_MORE, OL_RDMA_VISIBLE}[i % 3];
		const size_t length = lengths[i / 3];
		struct transfer write;

		memset(local, (int)i + 1, length);
		transfer_init(&write, OL_RDMA_WRITE | flags, local, NULL, length, target + 1,
			      exposed->remote_key);
		transfer_start(&write, &near);
		memset(local, 0, length + 1);
		assert_int_equal(rdma(0, local, NULL, length, target + 1, exposed->remote_key), 0);
		await(write.completions);
		assert_true(local[0] == (char)(i + 1) && local[length - 1] == local[0]);
		assert_true(!local[length] && !target[0] && !target[length + 1]);
	}
	memset(local, 0x5a, CHANGE_SIZE);
	mprotect(local, CHANGE_SIZE, PROT_READ);
	copy_pinned(OL_RDMA_WRITE, local);
	munmap(local, CHANGE_SIZE);
}

static void new_bytes_arrive_after_every_change(void **state)
{
	connect_over(a->rc, b->rc);
	for (unsigned i = 0; i < 2 * change_count; i++) {
		const struct change *change = &changes[i / 2];
		const unsigned flags = i % 2 ? OL_RDMA_WRITE : 0;
		char *local = change->obtain();

		for (int round = 0; round < 2; round++) {
			memset(local, 1 + round, CHANGE_SIZE);
			memset(target, 3 + round, CHANGE_SIZE);
			copy_pinned(flags, local);
			if (!round)
				change->apply(local);
		}
		change->release(local);
	}
}

static void a_fork_leaves_the_parent_its_pages(void **state)
{
	char *local = map_pages(CHANGE_SIZE);

	connect_over(a->rc, b->rc);
	copy_pinned(OL_RDMA_WRITE, local);
	copy_pinned(0, local);
	const pid_t child = fork();
	if (!child)
		_exit(pause());
	memset(local, 1, CHANGE_SIZE);
	copy_pinned(OL_RDMA_WRITE, local);
	memset(target, 2, CHANGE_SIZE);
	copy_pinned(0, local);
	end_send(&near, 4096, 0);
	await(far.received);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	munmap(local, CHANGE_SIZE);
}

static void wrong_keys_change_no_memory(void **state)
{
	struct ol_reg *readable = ol_device_expose(b->device, target, 64, OL_REG_REMOTE_READ);
	struct ol_reg *closed = ol_device_expose(b->device, target, 64, REMOTE);
	const struct {
		size_t offset;
		uint32_t key;
	} attempts[] = {
		{0, exposed->remote_key ^ 0x55},
		{CHANGE_SIZE - 4, exposed->remote_key},
		{0, readable->remote_key},
		{0, closed->remote_key},
	};
	char ones[8] = "1111111";

	ol_device_withdraw(b->device, closed);
	for (size_t i = 0; i < ol_count_of(attempts); i++) {
		connect_over(a->rc, b->rc);
		assert_int_equal(rdma(OL_RDMA_WRITE | (i % 2 ? OL_RDMA_VISIBLE : 0), ones, NULL,
				      sizeof(ones), target + attempts[i].offset, attempts[i].key),
				 FI_EACCES);
		assert_int_equal(near.failures, 1);
		assert_non_null(strstr(near.cause, "remote access"));
		assert_int_equal(target[attempts[i].offset], 0);
	}
	ol_device_withdraw(b->device, readable);
	connect_over(a->rc, b->rc);
	assert_int_equal(rdma(OL_RDMA_WRITE, ones, NULL, 8, target, exposed->remote_key), 0);
}

static void peers_past_the_limit_are_left_to_ud(void **state)
{
	a->iface->rc.qp_max = 1;
	assert_true(a->rc->ops->reaches(a->rc, &b->host.name));
	connect_over(a->rc, b->rc);
	assert_false(a->rc->ops->reaches(a->rc, &b->host.name));
	assert_true(a->ud->ops->reaches(a->ud, &b->host.name));
	assert_int_equal(a->stats.fallbacks[OL_FALLBACK_QUEUE_PAIRS], 1);
	end_close(&near);
	assert_true(a->rc->ops->reaches(a->rc, &b->host.name));
}

static void under_8_mib_regs_are_evicted_or_refused(void **state)
{
	char *local = map_pages(16 * OL_MIB);
	struct rlimit saved;

	getrlimit(RLIMIT_MEMLOCK, &saved);
	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 * OL_MIB, saved.rlim_max}),
			 0);
	if (ol_memlock_limit() == SIZE_MAX)
		skip();
	for (size_t i = 0; i < 16; i++) {
		struct ol_reg *reg = a->rc->rdma->make_reg(a->rc, local + i * OL_MIB, OL_MIB, 0);

		assert_non_null(reg);
		a->rc->rdma->drop_reg(a->rc, reg);
	}
	struct rig *more[] = {rig_open(), rig_open()};
	assert_null(a->rc->rdma->make_reg(a->rc, local, 16 * OL_MIB, 0));
	rig_close(more[0]);
	rig_close(more[1]);
	setrlimit(RLIMIT_MEMLOCK, &saved);
	munmap(local, 16 * OL_MIB);
}

struct card {
	struct ol_name name;
	struct ol_conn_param param;
	uint32_t key;
};

static struct card swap(int socket, struct card card)
{
	assert_int_equal(write(socket, &card, sizeof(card)), sizeof(card));
	assert_int_equal(read(socket, &card, sizeof(card)), sizeof(card));
	return card;
}

/* Returns the other's key, once both have started. */
static uint32_t meet(int socket, struct rig *rig, uint32_t key)
{
	const struct card other = swap(socket, (struct card){.name = rig->host.name, .key = key});

	end_create(&near, rig->rc, &other.name);
	const struct ol_conn_param param = swap(socket, (struct card){.param = near.param}).param;
	end_start(&near, &param);
	swap(socket, other);
	return other.key;
}

/* It leaves a child of its own, which must not keep its queue pair alive. */
static void be_a_stopped_target(int socket)
{
	struct rig *rig = rig_open();
	char byte;

	meet(socket, rig, ol_device_expose(rig->device, target, CHANGE_SIZE, REMOTE)->remote_key);
	if (!fork())
		_exit((int)read(socket, &byte, 1));
	raise(SIGSTOP);
	_exit(1);
}

static void a_stopped_target_serves_copies_and_a_killed_one_fails(void **state)
{
	char word[8] = "stopped";
	char echo[8] = "";
	int sockets[2];
	int status;

	a->settings.peer_timeout = 100 * OL_MS;
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
	const pid_t child = fork();
	close(sockets[!child ? 0 : 1]);
	if (!child)
		be_a_stopped_target(sockets[1]);
	const uint32_t key = meet(sockets[0], a, 0);
	waitpid(child, &status, WUNTRACED);
	assert_true(WIFSTOPPED(status));
	assert_true(a->rc->ops->alive(near.channel));
	assert_int_equal(rdma(OL_RDMA_WRITE | OL_RDMA_VISIBLE, word, NULL, 8, target, key), 0);
	assert_int_equal(rdma(0, echo, NULL, 8, target, key), 0);
	assert_string_equal(echo, word);

	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	await(!a->rc->ops->alive(near.channel));
	assert_int_equal(near.failures, 1);
	assert_int_equal(near.error, FI_ETIMEDOUT);
	close(sockets[0]);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_rigs, close_rigs)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(first_contact_needs_only_a_name),
		TEST(frames_of_every_size_arrive),
		TEST(a_completion_counts_no_request_that_is_still_chained),
		TEST(a_frame_without_its_token_is_dropped),
		TEST(only_urgent_frames_wake_the_receiver),
		TEST(the_receive_queue_wakes_its_owner_and_never_loses_a_frame),
		TEST(copies_are_staged_or_pinned),
		TEST(new_bytes_arrive_after_every_change),
		TEST(a_fork_leaves_the_parent_its_pages),
		TEST(wrong_keys_change_no_memory),
		TEST(peers_past_the_limit_are_left_to_ud),
		TEST(under_8_mib_regs_are_evicted_or_refused),
		TEST(a_stopped_target_serves_copies_and_a_killed_one_fails),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

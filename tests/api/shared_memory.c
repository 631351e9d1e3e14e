/* Atomics on memory that several processes have registered. */
#include <complex.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/api/support/support.h"

enum {
	SEGMENT = 64 * 1024,
	WINDOW = 8,
};

/* Each adds 1 to the leading number of every element. */
static const struct shape {
	enum fi_datatype type;
	size_t size;
	size_t offset;
	size_t count;
} shapes[] = {
	{FI_UINT64, 8, 0, 1},
	{FI_UINT64, 8, 0, 32},
	{FI_UINT64, 8, 8, 2048},
	{FI_UINT32, 4, 4, 2047},
	{FI_UINT64, 8, 4093, 1},
	{FI_UINT64, 8, 3, 1024},
	{FI_UINT128, 16, 0, 1},
	{FI_UINT128, 16, 8, 512},
	{FI_LONG_DOUBLE_COMPLEX, sizeof(long double complex), 0, 256},
};

static int segment;

static void create_segment(void)
{
	segment = memfd_create("segment", 0);
	assert_code(ftruncate(segment, SEGMENT), 0);
}

static uint8_t *map_segment(void *at)
{
	void *memory = mmap(at, SEGMENT, PROT_READ | PROT_WRITE, MAP_SHARED | (at ? MAP_FIXED : 0),
			    segment, 0);

	assert_true(memory != MAP_FAILED);
	return memory;
}

static void *elements_of(const struct shape *shape, uint64_t number)
{
	char *elements = blank(shape->count * shape->size);
	const long double real = (long double)number;

	for (char *at = elements; at < elements + shape->count * shape->size; at += shape->size) {
		if (shape->type == FI_LONG_DOUBLE_COMPLEX)
			memcpy(at, &real, sizeof(real));
		else
			memcpy(at, &number, shape->size < 8 ? shape->size : 8);
	}
	return elements;
}

static void assert_elements(const struct shape *shape, const uint8_t *memory, uint64_t number)
{
	for (size_t i = 0; i < shape->count; i++) {
		const uint8_t *element = memory + shape->offset + i * shape->size;
		long double real;
		uint64_t found = 0;

		if (shape->type == FI_LONG_DOUBLE_COMPLEX) {
			memcpy(&real, element, sizeof(real));
			found = (uint64_t)real;
		} else {
			memcpy(&found, element, shape->size < 8 ? shape->size : 8);
		}
		if (found != number)
			fail_msg(
				"of %zu elements of %zu bytes at %zu, number %zu is %llu, not %llu",
				shape->count, shape->size, shape->offset, i,
				(unsigned long long)found, (unsigned long long)number);
	}
}

static void post_shape(struct peer *peer, const struct region *region, const struct shape *shape,
		       const void *ones)
{
	POST(fi_atomic(peer->ep, ones, shape->count, NULL, address_of(peer, peer),
		       region->address + shape->offset, region->key, shape->type, FI_SUM, SENT));
}

/* Through its own endpoint, so that the process is the target. Returns how many it added. */
static uint64_t add_for(uint64_t ms, struct peer *peer, const struct region *region,
			const struct shape *shape)
{
	const void *ones = elements_of(shape, 1);
	const uint64_t end = now_ms() + ms;
	uint64_t added = 0;

	do {
		for (int i = 0; i < WINDOW; i++)
			post_shape(peer, region, shape, ones);
		for (int i = 0; i < WINDOW; i++, added++)
			DONE(peer, SENT);
	} while (now_ms() < end);
	return added;
}

static uint64_t duration(void)
{
	return at_full_scale() ? 2000 : 60;
}

/* With root's rights, it becomes another user in other namespaces. */
static void become_a_stranger(void)
{
	if (getuid())
		return;
	OK(unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWNS));
	OK(system("ip link set lo up")); /* NOLINT(cert-env33-c) */
	OK(setresuid(1, 1, 1));
}

static void add_each_shape(int socket)
{
	become_a_stranger();
	struct peer *peer = PEER();
	/* The first keeps the second away from the parent's address. */
	map_segment(NULL);
	const struct region region = expose_memory(peer, map_segment(NULL), SEGMENT, REMOTE_ACCESS);

	FOR_EACH(shape, shapes)
	{
		meet(socket);
		tell(socket, &(uint64_t){add_for(duration(), peer, &region, shape)}, 8);
	}
}

/* The region is private at first, so that nothing learnt of it then may be kept. */
TEST(no_update_is_lost, ALONE | NOT_VERBS)
{
	create_segment();
	const struct child child = spawn(add_each_shape);
	struct peer *peer = PEER();
	void *memory =
		mmap(NULL, SEGMENT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const struct region region = expose_memory(peer, memory, SEGMENT, REMOTE_ACCESS);

	FOR_EACH(shape, shapes)
	{
		memset(memory, 0, SEGMENT);
		assert_elements(shape, memory, add_for(0, peer, &region, shape));
	}
	map_segment(memory);
	FOR_EACH(shape, shapes)
	{
		uint64_t theirs;

		memset(memory, 0, SEGMENT);
		meet(child.socket);
		const uint64_t ours = add_for(duration(), peer, &region, shape);

		hear(child.socket, &theirs, 8);
		assert_elements(shape, memory, ours + theirs);
	}
	join(child);
}

static const struct shape *const widest = &shapes[COUNT(shapes) - 1];

/* Whether a process holds the provider's lock on the segment. */
static bool segment_is_locked(void)
{
	const int fd = eventfd(0, 0);
	struct stat status;

	OK(fstat(segment, &status));
	struct flock range = {.l_type = F_WRLCK, .l_start = (off_t)status.st_ino, .l_len = 1};

	OK(fcntl(fd, F_OFD_GETLK, &range));
	close(fd);
	return range.l_type != F_UNLCK;
}

static void add_for_ever(int socket)
{
	struct peer *peer = PEER();
	const struct region region = expose_memory(peer, map_segment(NULL), SEGMENT, REMOTE_ACCESS);

	meet(socket);
	add_for(UINT32_MAX, peer, &region, widest);
}

TEST(a_stopped_holder_gives_an_error_and_a_killed_one_lets_go, ALONE | NOT_VERBS)
{
	create_segment();
	setenv("FI_ONLOAD_PEER_TIMEOUT", "0.3", 1);
	const struct child child = spawn(add_for_ever);
	struct peer *peer = PEER();
	const struct region region = expose_memory(peer, map_segment(NULL), SEGMENT, REMOTE_ACCESS);

	meet(child.socket);
	do {
		kill(child.pid, SIGCONT);
		pause_us(500);
		kill(child.pid, SIGSTOP);
		waitpid(child.pid, NULL, WUNTRACED);
	} while (!HERE(segment_is_locked()));

	/* Other memory is not held up. */
	const int locked = segment;
	create_segment();
	const struct region other = expose_memory(peer, map_segment(NULL), SEGMENT, REMOTE_ACCESS);
	assert_elements(widest, other.data, add_for(0, peer, &other, widest));
	segment = locked;

	forget_messages();
	post_shape(peer, &region, widest, elements_of(widest, 1));
	FAILED(peer, SENT, FI_ETIMEDOUT);
	assert_non_null(strstr(recent_messages(), "onload: an atomic on shared memory failed"));
	kill(child.pid, SIGKILL);
	waitpid(child.pid, NULL, 0);
	memset(region.data, 0, SEGMENT);
	assert_elements(widest, region.data, add_for(0, peer, &region, widest));
}

/* The engine serves the atomics while this thread forks. */
TEST(a_forked_child_holds_no_lock, ALONE | NOT_VERBS | ENGINE | HEAVY)
{
	create_segment();
	struct peer *peer = PEER();
	const struct region region = expose_memory(peer, map_segment(NULL), SEGMENT, REMOTE_ACCESS);
	const struct shape longest = {widest->type, widest->size, 0, SEGMENT / widest->size};
	const void *ones = elements_of(&longest, 1);

	add_for(0, peer, &region, widest);
	for (int round = 0; round < 20; round++) {
		int status;

		for (int i = 0; i < 64; i++)
			post_shape(peer, &region, &longest, ones);
		pause_us(1500);
		const pid_t child = fork_dependent();
		if (!child) {
			forget_peers();
			struct peer *own = PEER();
			const struct region same =
				expose_memory(own, region.data, SEGMENT, REMOTE_ACCESS);

			add_for(0, own, &same, widest);
			_exit(0);
		}
		assert_int_equal(HERE(waitpid(child, &status, 0)), child);
		assert_int_equal(status, 0);
		for (int i = 0; i < 64; i++)
			DONE(peer, SENT);
	}
}

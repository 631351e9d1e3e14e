/* Transfers of over 4 GiB, between ranges that repeat a little real memory. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/api/support/support.h"

/* No power of two is a multiple of the period, so an offset cut to 31 or 32 bits shows. */
#define PERIOD (3UL << 20)
#define REPEATS 1366
#define TAIL 100003UL
#define TAIL_AT (REPEATS * PERIOD)
#define SIZE (TAIL_AT + TAIL)

/* The tail lies past 4 GiB and is memory of its own. */
static char *map_range(void)
{
	char *range = mmap(NULL, SIZE + 1, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	const int period = memfd_create("period", 0);

	assert_true(range != MAP_FAILED && period >= 0);
	OK(ftruncate(period, PERIOD));
	OK(fallocate(period, 0, 0, PERIOD));
	for (char *at = range; at < range + TAIL_AT; at += PERIOD)
		assert_ptr_equal(mmap(at, PERIOD, PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_FIXED | MAP_POPULATE, period, 0),
				 at);
	close(period);
	return range;
}

static void check_and_clear(char *range)
{
	assert_pattern(range, PERIOD, 1);
	assert_pattern(range + TAIL_AT, TAIL, 2);
	assert_blank(range + SIZE, 1);
	memset(range, 0, PERIOD);
	memset(range + TAIL_AT, 0, TAIL);
}

/* Each is cut from the range's end, so that its last bytes are the tail's. */
static void cross_each_edge(struct peer *a, struct peer *b, char *out, char *into)
{
	static const size_t sizes[] = {(2UL << 30) - 1, (2UL << 30) + 1, (4UL << 30) - 1};
	const struct region target = expose_memory(b, into, SIZE, FI_REMOTE_WRITE);
	const struct region source = expose_memory(b, out, SIZE, FI_REMOTE_READ);

	FOR_EACH(size, sizes)
	{
		const size_t start = SIZE - *size;

		RECEIVE(b, into + start, *size + 1);
		SEND(a, b, out + start, *size);
		assert_int_equal(DONE(b, RECEIVED).len, *size);
		DONE(a, SENT);
		check_and_clear(into);
		WRITE(a, b, &target, start, out + start, *size);
		DONE(a, SENT);
		check_and_clear(into);
		READ(a, b, &source, start, into + start, *size);
		DONE(a, SENT);
		check_and_clear(into);
	}
}

TEST(send_write_and_read, NOT_UD | HEAVY | ENGINE | ALONE)
{
	char *out = map_range(), *into = map_range();
	PAIR(a, b);

	fill_pattern(out, PERIOD, 1);
	fill_pattern(out + TAIL_AT, TAIL, 2);
	RECEIVE(b, into, SIZE + 1);
	SEND(a, b, out, SIZE);
	assert_int_equal(DONE(b, RECEIVED).len, SIZE);
	DONE(a, SENT);
	check_and_clear(into);

	const struct region target = expose_memory(b, into, SIZE, FI_REMOTE_WRITE);
	WRITE(a, b, &target, 0, out, SIZE, .flags = FI_DELIVERY_COMPLETE);
	DONE(a, SENT);
	check_and_clear(into);

	const struct region source = expose_memory(b, out, SIZE, FI_REMOTE_READ);
	READ(a, b, &source, 0, into, SIZE);
	DONE(a, SENT);
	check_and_clear(into);

	if (at_full_scale() && !configuration.verbs)
		cross_each_edge(a, b, out, into);
	READ(a, b, &source, TAIL_AT, into, TAIL);
	DONE(a, SENT);
	assert_pattern(into, TAIL, 2);
	assert_true(traffic(a->ep, configuration.link).tx_bytes >= 2 * SIZE);
}

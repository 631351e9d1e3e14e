/* The cells of a sender that drops a peer. Three shm links in one process play the endpoints. */
#include <string.h>
#include <unistd.h>

#include "link/shm/private.h"
#include "tests/unit/unit.h"

#define FRAME (OL_SHM_INLINE_MAX + 1)

struct pair {
	struct ol_channel *out;
	struct ol_channel *in;
};

static struct ol_progress progress;
static struct ol_settings settings;
static struct ol_link_host hosts[3];
static struct ol_link *links[3];
static struct pair dropped, other;
static unsigned delivered;

static void count(void *owner, const void *frame, size_t length)
{
	delivered++;
}

static void ignore(void *owner, int error, const char *cause)
{
}

static struct pair connect_to(unsigned receiver)
{
	const unsigned sides[] = {0, receiver};
	struct ol_channel *ends[2];
	struct ol_conn_param shares_memory[2];
	struct ol_conn_fds fds[2] = {0};

	for (unsigned i = 0; i < 2; i++)
		assert_int_equal(links[0]->ops->create(links[sides[i]], &hosts[sides[!i]].name,
						       &shares_memory[i], &fds[i], &ends[i]),
				 0);
	for (unsigned i = 0; i < 2; i++) {
		ends[i]->deliver = count;
		ends[i]->fail = ignore;
		assert_int_equal(links[0]->ops->join(ends[i], &shares_memory[!i], &fds[!i]), 0);
		assert_int_equal(links[0]->ops->start(ends[i]), 0);
	}
	return (struct pair){ends[0], ends[1]};
}

static void drop(struct ol_channel **channel)
{
	if (!*channel)
		return;
	links[0]->ops->stop(*channel);
	links[0]->ops->destroy(*channel);
	*channel = NULL;
}

static void send_filled(struct ol_channel *channel, char filling)
{
	void *room = ol_shm_reserve(channel, FRAME);

	assert_non_null(room);
	memset(room, filling, FRAME);
	ol_shm_commit(channel, FRAME, 0);
}

static int set_up(void **state)
{
	assert_int_equal(ol_progress_open(&progress, &settings, true, NULL), 0);
	ol_baton_take(&progress.baton);
	for (size_t i = 0; i < ol_count_of(links); i++) {
		hosts[i] = (struct ol_link_host){.progress = &progress,
						 .settings = &settings,
						 .name.incarnation = ol_random()};
		assert_int_equal(ol_shm_open(&hosts[i], &links[i]), 0);
	}
	dropped = connect_to(1);
	other = connect_to(2);
	delivered = 0;
	return 0;
}

static int tear_down(void **state)
{
	drop(&dropped.out);
	drop(&dropped.in);
	drop(&other.out);
	drop(&other.in);
	for (size_t i = 0; i < ol_count_of(links); i++)
		links[i]->ops->close(links[i]);
	ol_baton_give(&progress.baton);
	ol_progress_close(&progress);
	return 0;
}

static void be_dropped_meanwhile(void *owner, const void *frame, size_t length)
{
	char expected[FRAME];

	drop(&dropped.out);
	send_filled(other.out, 'b');
	assert_memory_equal(frame, memset(expected, 'a', FRAME), FRAME);
	delivered++;
}

static void a_frame_that_is_being_read_stays_whole(void **state)
{
	send_filled(dropped.out, 'a');
	dropped.in->deliver = be_dropped_meanwhile;
	ol_shm_poll(&ol_shm_link(links[1])->poller);
	assert_int_equal(delivered, 1);
}

static void cells_return_when_the_peer_has_read_them_or_let_go(void **state)
{
	const struct ol_shm_link *sender = ol_shm_link(links[0]);

	send_filled(dropped.out, 'a');
	drop(&dropped.out);
	assert_int_equal(sender->free_count, OL_SHM_CELLS - 1);
	drop(&dropped.in);
	assert_int_equal(delivered, 1);

	/* This frame comes too late to be read. */
	drop(&other.in);
	send_filled(other.out, 'b');
	drop(&other.out);
	assert_int_equal(sender->free_count, OL_SHM_CELLS);
	assert_null(sender->draining_list);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_frame_that_is_being_read_stays_whole, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(cells_return_when_the_peer_has_read_them_or_let_go,
						set_up, tear_down),
	};

	return cmocka_run_group_tests_name("cells", tests, NULL, NULL);
}

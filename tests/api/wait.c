/* Blocking calls, wait descriptors, and fi_poll(3). No wait here has a timeout to hide behind. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "tests/api/support/support.h"

enum way {
	SREAD,
	DESCRIPTOR,
	COUNTER,
	COUNTER_DESCRIPTOR,
	WAIT_SET
};

struct player {
	enum way way;
	struct peer *peer;
	struct fid_cntr *counter;
	struct fid_wait *set;
	fi_addr_t other;
	void *out;
	void *into;
	bool serves;
};

static struct fid_wait *open_wait_set(struct peer *peer)
{
	struct fid_wait *set;

	assert_code(fi_wait_open(peer->fabric, &(struct fi_wait_attr){FI_WAIT_FD, 0}, &set), 0);
	own(peer, &set->fid);
	return set;
}

static struct player make_player(enum way way)
{
	struct player player = {
		way, PEER(.state = NO_ENDPOINT, .selective = way >= COUNTER && way != WAIT_SET),
		.out = blank(LARGE), .into = blank(LARGE)};
	struct peer *peer = player.peer;

	player.set = way == WAIT_SET ? open_wait_set(peer) : NULL;
	peer->cq = open_cq(peer, (struct fi_cq_attr){.wait_obj = player.set ? FI_WAIT_SET
								 : way	    ? FI_WAIT_FD
									    : FI_WAIT_UNSPEC,
						     .wait_set = player.set});
	peer->ep = open_endpoint(peer, peer->info, peer->cq);
	player.counter = open_counter(peer, way == COUNTER ? FI_WAIT_UNSPEC : FI_WAIT_FD);
	OK(fi_ep_bind(peer->ep, &player.counter->fid, FI_SEND | FI_RECV));
	OK(fi_enable(peer->ep));
	return player;
}

static void sleep_on(struct peer *peer, struct fid *fid)
{
	struct pollfd wait = {.events = POLLIN};

	assert_code(fi_control(fid, FI_GETWAIT, &wait.fd), 0);
	if (fi_trywait(peer->fabric, &fid, 1) == FI_SUCCESS)
		poll(&wait, 1, -1);
}

static void await(const struct player *player, uint64_t total)
{
	struct peer *peer = player->peer;
	struct fi_cq_tagged_entry entry;

	switch (player->way) {
	case SREAD:
		GIVES(fi_cq_sread(peer->cq, &entry, 1, NULL, -1), 1);
		break;
	case DESCRIPTOR:
		while (HERE(fi_cq_read(peer->cq, &entry, 1)) != 1)
			sleep_on(peer, &peer->cq->fid);
		break;
	case COUNTER:
		OK(fi_cntr_wait(player->counter, total, -1));
		break;
	case COUNTER_DESCRIPTOR:
		while (HERE(fi_cntr_read(player->counter)) < total)
			sleep_on(peer, &player->counter->fid);
		break;
	case WAIT_SET:
		while (HERE(fi_cq_read(peer->cq, &entry, 1)) != 1)
			OK(fi_wait(player->set, -1));
	}
}

/* The pauses move each arrival across the moments at which the other side goes to sleep. */
static void *play(void *argument)
{
	const struct player *player = argument;
	struct fid_ep *ep = player->peer->ep;
	unsigned seed = player->serves;

	for (uint64_t turn = 0; turn < (configuration.verbs ? 24 : 120); turn++) {
		const size_t size = turn % 7 == 6 ? LARGE : SMALL;

		pause_us(rand_r(&seed) % 2 ? 0 : 1U << rand_r(&seed) % 11);
		if (turn % 2 == player->serves)
			OK(try_send(ep, player->other,
				    MESSAGE(player->out, size, .flags = FI_TRANSMIT_COMPLETE)));
		else
			OK(try_receive(ep, player->other, MESSAGE(player->into, size)));
		await(player, turn + 1);
	}
	return NULL;
}

static void play_both(enum way way)
{
	struct player players[] = {make_player(way), make_player(way)};
	pthread_t thread;

	players[0].other = address_of(players[0].peer, players[1].peer);
	players[1].other = address_of(players[1].peer, players[0].peer);
	players[1].serves = true;
	players[0].peer->away = true;
	OK(pthread_create(&thread, NULL, play, &players[0]));
	play(&players[1]);
	/* Without an engine, the last acknowledgement leaves only if someone polls. */
	UNTIL(!pthread_tryjoin_np(thread, NULL));
	assert_int_equal(fi_cntr_readerr(players[0].counter) + fi_cntr_readerr(players[1].counter),
			 0);
}

TEST(blocking_read_misses_nothing, PLAIN)
{
	play_both(SREAD);
}

TEST(descriptor_misses_nothing, PLAIN)
{
	play_both(DESCRIPTOR);
}

TEST(counter_wait_misses_nothing, PLAIN)
{
	play_both(COUNTER);
}

TEST(counter_descriptor_misses_nothing, PLAIN)
{
	play_both(COUNTER_DESCRIPTOR);
}

TEST(wait_set_misses_nothing, PLAIN)
{
	play_both(WAIT_SET);
}

static uint64_t cpu_ms(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return (uint64_t)used.tv_sec * 1000 + (uint64_t)used.tv_nsec / 1000000;
}

TEST(timeout_is_slept_through, NOT_VERBS)
{
	PAIR(a, b, .cq.wait_obj = FI_WAIT_UNSPEC);
	struct fi_cq_tagged_entry entry;

	ARRIVE(a, b);
	const uint64_t start = now_ms(), used = cpu_ms();
	GIVES(fi_cq_sread(a->cq, &entry, 1, NULL, 150), -FI_EAGAIN);
	assert_true(now_ms() - start >= 149);
	assert_true(cpu_ms() - used < (now_ms() - start) / 2);
}

static void *signal_later(void *cq)
{
	pause_us(2000);
	assert_code(fi_cq_signal(cq), 0);
	return NULL;
}

TEST(signal_ends_a_wait, NO_LINK)
{
	static const enum fi_wait_obj objects[] = {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD};

	FOR_EACH(object, objects)
	{
		struct peer *a = PEER(.cq.wait_obj = *object, .threading = FI_THREAD_SAFE);
		struct fi_cq_tagged_entry entry;
		pthread_t thread;

		OK(fi_cq_signal(a->cq));
		GIVES(fi_cq_sread(a->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
		OK(pthread_create(&thread, NULL, signal_later, a->cq));
		GIVES(fi_cq_sread(a->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
		pthread_join(thread, NULL);
		RECEIVE(a, .tag = 1);
		OK(fi_cancel(&a->ep->fid, RECEIVED));
		GIVES(fi_cq_sread(a->cq, &entry, 1, NULL, -1), -FI_EAVAIL);
		FAILED(a, RECEIVED, FI_ECANCELED);
	}
}

struct reader {
	pthread_t thread;
	struct fid_cq *cq;
	atomic_int id;
};

static void *read_nothing(void *argument)
{
	struct reader *reader = argument;
	struct fi_cq_tagged_entry entry;

	reader->id = gettid();
	assert_code(fi_cq_sread(reader->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	return NULL;
}

static bool sleeps(int thread_id)
{
	char text[256];

	snprintf(text, sizeof(text), "/proc/self/task/%d/stat", thread_id);
	FILE *file = fopen(text, "r");
	assert_true(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strstr(text, ") S ");
}

TEST(signal_ends_every_wait, NO_LINK)
{
	struct peer *a = PEER(.cq.wait_obj = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE);
	struct reader readers[3];

	for (size_t i = 0; i < COUNT(readers); i++) {
		readers[i] = (struct reader){.cq = a->cq};
		OK(pthread_create(&readers[i].thread, NULL, read_nothing, &readers[i]));
		while (!HERE(readers[i].id && sleeps(readers[i].id)))
			pause_us(200);
	}
	OK(fi_cq_signal(a->cq));
	FOR_EACH(reader, readers)
	OK(pthread_join(reader->thread, NULL));
}

static void do_nothing(int number)
{
}

static void *wait_in_each_way(void *argument)
{
	struct peer *peer = argument;
	struct fid_cntr *counter = open_counter(peer, FI_WAIT_UNSPEC);
	struct fi_cq_tagged_entry entry;
	struct fid_eq *eq;
	uint32_t event;

	OK(fi_eq_open(peer->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &eq, NULL));
	own(peer, &eq->fid);
	GIVES(fi_cq_sread(peer->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	GIVES(fi_eq_sread(eq, &event, &entry, sizeof(entry), -1, 0), -FI_EAGAIN);

	const uint64_t start = now_ms();
	GIVES(fi_cntr_wait(counter, 1, 10), -FI_ETIMEDOUT);
	GIVES(fi_wait(open_wait_set(peer), 10), -FI_ETIMEDOUT);
	assert_true(now_ms() - start >= 19);
	return NULL;
}

TEST(signal_handler_ends_only_blocking_reads, NO_LINK | ALONE)
{
	struct peer *a = PEER(.cq.wait_obj = FI_WAIT_UNSPEC);
	pthread_t thread;

	OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing}, NULL));
	OK(pthread_create(&thread, NULL, wait_in_each_way, a));
	while (pthread_tryjoin_np(thread, NULL)) {
		pthread_kill(thread, SIGUSR1);
		pause_us(1000);
	}
}

static void *wait_for_two(void *counter)
{
	assert_code(fi_cntr_wait(counter, 2, -1), 0);
	return NULL;
}

static void *wait_for_an_error(void *counter)
{
	assert_code(fi_cntr_wait(counter, 100, -1), -FI_EAVAIL);
	return NULL;
}

TEST(another_thread_wakes_every_counter_waiter, NO_LINK)
{
	struct fid_cntr *counter = open_counter(PEER(.threading = FI_THREAD_SAFE), FI_WAIT_UNSPEC);
	pthread_t threads[3];

	FOR_EACH(thread, threads)
	OK(pthread_create((pthread_t *)thread, NULL, wait_for_two, counter));
	for (int i = 0; i < 2; i++) {
		pause_us(2000);
		OK(fi_cntr_add(counter, 1));
	}
	FOR_EACH(thread, threads)
	OK(pthread_join(*thread, NULL));
	OK(pthread_create(&threads[0], NULL, wait_for_an_error, counter));
	while (HERE(pthread_tryjoin_np(threads[0], NULL))) {
		OK(fi_cntr_adderr(counter, 1));
		pause_us(1000);
	}
}

TEST(trywait_sees_waiting_entries, PLAIN)
{
	PAIR(a, b, .cq.wait_obj = FI_WAIT_FD);
	enum fi_wait_obj object;
	struct fid *fid = &b->cq->fid;

	OK(fi_control(fid, FI_GETWAITOBJ, &object));
	assert_int_equal(object, FI_WAIT_FD);
	POST(fi_tinject(a->ep, NULL, 0, address_of(a, b), 1));
	ARRIVE(a, b);
	RECEIVE(b, .tag = 1);
	GIVES(fi_trywait(b->fabric, &fid, 1), -FI_EAGAIN);
	DONE(b, RECEIVED);
	UNTIL(fi_trywait(b->fabric, &fid, 1) == FI_SUCCESS);
}

TEST(wait_set_times_out_and_outlives_its_members, SILENT)
{
	const struct player player = make_player(WAIT_SET);

	GIVES(fi_wait(player.set, 2), -FI_ETIMEDOUT);
	GIVES(fi_close(&player.set->fid), -FI_EBUSY);
}

TEST(poll_set, PLAIN)
{
	struct peer *a = PEER(), *b = PEER(.state = BOUND);
	struct fid_cntr *counter = count_events(b, FI_RECV);
	struct fid_poll *set;
	void *ready[2];

	counter->fid.context = context(1);
	OK(fi_enable(b->ep));
	OK(fi_poll_open(b->domain, &(struct fi_poll_attr){0}, &set));
	OK(fi_poll_add(set, &b->cq->fid, 0));
	OK(fi_poll_add(set, &counter->fid, 0));
	GIVES(fi_poll(set, ready, 2), 0);
	RECEIVE(b, .tag = 1);
	POST(fi_tinject(a->ep, NULL, 0, address_of(a, b), 1));
	b->away = true;
	int count;
	UNTIL(count = fi_poll(set, ready, 2));
	assert_int_equal(count, 2);
	assert_true(ready[0] == b ? ready[1] == context(1)
				  : ready[0] == context(1) && ready[1] == b);
	GIVES(fi_poll(set, ready, 2), 1);
	assert_ptr_equal(ready[0], b);
	DONE(b, RECEIVED);
	GIVES(fi_poll(set, ready, 2), 0);
	GIVES(fi_close(&set->fid), -FI_EBUSY);
	OK(fi_poll_del(set, &b->cq->fid, 0));
	OK(fi_poll_del(set, &counter->fid, 0));
	OK(fi_close(&set->fid));
}

TEST(counter_that_returns_to_its_value_is_news, PLAIN)
{
	struct peer *a = PEER(), *b = PEER(.state = BOUND);
	struct fid_cntr *counter = open_counter(b, FI_WAIT_FD);
	struct fid *fid = &counter->fid;
	struct fid_poll *set;
	void *ready;

	OK(fi_ep_bind(b->ep, fid, FI_RECV));
	OK(fi_enable(b->ep));
	OK(fi_poll_open(b->domain, &(struct fi_poll_attr){0}, &set));
	OK(fi_poll_add(set, fid, 0));
	for (int round = 0; round < 2; round++) {
		OK(fi_cntr_set(counter, 0));
		ARRIVE(a, b);
		OK(fi_cntr_wait(counter, 1, -1));
		GIVES(fi_poll(set, &ready, 1), 1);
		GIVES(fi_poll(set, &ready, 1), 0);
		GIVES(fi_trywait(b->fabric, &fid, 1), -FI_EAGAIN);
		OK(fi_trywait(b->fabric, &fid, 1));
	}
	OK(fi_poll_del(set, fid, 0));
	OK(fi_close(&set->fid));
}

/* Many threads in one domain. */
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "tests/api/support/support.h"

enum {
	THREADS = 8
};

struct worker {
	pthread_t thread;
	uint64_t number;
	struct peer *from;
	struct peer *to;
	const struct region *counter;
	void *out;
	void *into;
	/* The context of all its operations; any thread may read their completions. */
	atomic_int pending;
};

static uint64_t rounds(void)
{
	return configuration.verbs ? 4 : 30;
}

static void finish(struct worker *worker)
{
	while (worker->pending) {
		struct fid_cq *const cqs[] = {worker->from->cq, worker->to->cq};
		struct completion completion;

		FOR_EACH(cq, cqs)
		{
			if (!read_completion(*cq, &completion))
				continue;
			assert_code(-completion.entry.err, 0);
			assert_true(atomic_fetch_sub((atomic_int *)completion.entry.op_context, 1) >
				    0);
		}
		sched_yield();
	}
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct peer *from = worker->from, *to = worker->to;
	uint64_t one = 1;

	for (uint64_t round = 0; round < rounds(); round++) {
		const size_t size = path_sizes[(round + worker->number) % 3];
		const struct message receive = {worker->into, size, .tag = worker->number,
						.context = &worker->pending};
		struct message send = receive;
		struct fid_mr *mr;

		send.data = worker->out;
		fill_pattern(worker->out, size, round);
		worker->pending = 3;
		OK(fi_mr_reg(to->domain, worker->into, size, REMOTE_ACCESS, 0, 100 + worker->number,
			     0, &mr, NULL));
		POST(try_send(from->ep, address_of(from, to), &send));
		POST(try_receive(to->ep, insert_endpoint(to->av, from->ep), &receive));
		ADD(from, to, NULL, worker->counter, 0, &one, 8, .context = &worker->pending);
		HERE(finish(worker));
		assert_pattern(worker->into, size, round);
		OK(fi_close(&mr->fid));
	}
	return NULL;
}

TEST(one_endpoint, PLAIN)
{
	PAIR(a, b, .threading = FI_THREAD_SAFE);
	const struct region counter = expose(b, 8);
	struct worker workers[THREADS];

	for (uint64_t i = 0; i < THREADS; i++) {
		workers[i] =
			(struct worker){.number = i, a, b, &counter, blank(LARGE), blank(LARGE), 0};
		OK(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	FOR_EACH(worker, workers)
	pthread_join(worker->thread, NULL);
	assert_int_equal(*(uint64_t *)counter.data, THREADS * rounds());
}

static void *read_one(void *cq)
{
	struct fi_cq_tagged_entry entry;

	assert_code(fi_cq_sread(cq, &entry, 1, NULL, -1), 1);
	return NULL;
}

TEST(blocked_readers_let_others_post, PLAIN)
{
	PAIR(a, b, .threading = FI_THREAD_SAFE, .cq.wait_obj = FI_WAIT_UNSPEC);
	pthread_t readers[4];

	b->away = true;
	for (size_t i = 0; i < COUNT(readers); i++)
		OK(pthread_create(&readers[i], NULL, read_one, b->cq));
	/* Two match on arrival, and two when their receive is posted. */
	for (size_t i = 0; i < 2 * COUNT(readers); i++) {
		if (i < 2 || i >= 6)
			RECEIVE(b, .tag = 1);
		else
			POST(fi_tinject(a->ep, NULL, 0, address_of(a, b), 1));
		settle();
	}
	FOR_EACH(reader, readers)
	UNTIL(!pthread_tryjoin_np(*reader, NULL));
}

struct controller {
	pthread_t thread;
	struct peer *peer;
	void (*step)(struct peer *peer, uint64_t round);
	uint64_t rounds;
	atomic_bool done;
};

/* Each address is new, so the vector grows and moves under the other thread. */
static void change_addresses(struct peer *peer, uint64_t round)
{
	const struct sockaddr_in nobody = {
		AF_INET, htons(1), {htonl(INADDR_LOOPBACK + 1 + (uint32_t)round)}, {0}};
	fi_addr_t address = insert_name(peer->av, &nobody);
	struct sockaddr_in found;

	OK(fi_av_lookup(peer->av, address, &found, &(size_t){sizeof(found)}));
	assert_int_equal(found.sin_addr.s_addr, nobody.sin_addr.s_addr);
	if (round % 2)
		OK(fi_av_remove(peer->av, &address, 1, 0));
}

static void change_regions(struct peer *peer, uint64_t round)
{
	static uint64_t word;
	struct fid_mr *mr;

	OK(fi_mr_reg(peer->domain, &word, sizeof(word), REMOTE_ACCESS, 0, 1000 + round, 0, &mr,
		     NULL));
	OK(fi_close(&mr->fid));
}

static void change_endpoints(struct peer *peer, uint64_t round)
{
	struct fid_cntr *counter;
	struct fid_ep *ep;

	OK(fi_cntr_open(peer->domain, &(struct fi_cntr_attr){0}, &counter, NULL));
	OK(fi_endpoint(peer->domain, peer->info, &ep, NULL));
	OK(fi_ep_bind(ep, &peer->av->fid, 0));
	OK(fi_ep_bind(ep, &counter->fid, FI_SEND | FI_RECV));
	OK(fi_enable(ep));
	OK(fi_close(&ep->fid));
	OK(fi_close(&counter->fid));
}

static void *control(void *argument)
{
	struct controller *controller = argument;

	for (uint64_t round = 0; round < controller->rounds; round++) {
		controller->step(controller->peer, round);
		/* So that the other thread gets its bias back. */
		if (round % 256 == 0)
			pause_us(200);
	}
	controller->done = true;
	return NULL;
}

TEST(control_calls_beside_transfers, PLAIN)
{
	const uint64_t scale = configuration.verbs ? 2 : 40;
	PAIR(a, b, .threading = FI_THREAD_DOMAIN, .addr_format = FI_SOCKADDR_IN,
	     .node = configuration.verbs ? NULL : "127.0.0.1");
	const struct region counter = expose(b, 8);
	struct controller controllers[] = {
		{.peer = b, change_addresses, 500 * scale},
		{.peer = b, change_regions, 500 * scale},
		{.peer = b, change_endpoints, scale},
	};
	uint64_t sent = 0, got = 0, one = 1;

	for (size_t i = 0; i < COUNT(controllers); i++)
		OK(pthread_create(&controllers[i].thread, NULL, control, &controllers[i]));
	FOR_EACH(controller, controllers)
	{
		do {
			sent++;
			RECEIVE_FROM(b, a, &got, 8, .tag = 1);
			POST(fi_tinject(a->ep, &sent, 8, address_of(a, b), 1));
			ADD(a, b, NULL, &counter, 0, &one, 8);
			DONE(b, RECEIVED);
			DONE(a, SENT);
			assert_int_equal(got, sent);
		} while (!controller->done);
		pthread_join(controller->thread, NULL);
	}
	assert_int_equal(*(uint64_t *)counter.data, sent);
}

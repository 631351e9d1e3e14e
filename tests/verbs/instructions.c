/*
 * 8-byte operations from one domain to another, for callgrind to count:
 *   instructions message|put|get COUNT AT-A-TIME
 * The counted functions are called only when their completions are there, so no poll is empty.
 */
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "tests/verbs/connectx.h"

#define BATCH_MAX 16

static struct side {
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
} origin, target;

static uint64_t words[BATCH_MAX];
static uint64_t exposed[BATCH_MAX];
static uint64_t key;
static size_t batch;
static uint64_t simulated_now = 1000 * OL_SECOND;

/*
 * The provider's clock stands still while operations are counted. Otherwise a slow run would meet
 * timers, and their work would be counted as the operations'.
 */
int simulated_clock(clockid_t clock, struct timespec *now) __asm__("clock_gettime")
	__attribute__((visibility("default")));

int simulated_clock(clockid_t clock, struct timespec *now)
{
	*now = ol_timespec(simulated_now);
	return 0;
}

OL_INLINE void must(ssize_t result)
{
	if (ol_likely(result >= 0))
		return;
	fprintf(stderr, "instructions: %s\n", fi_strerror((int)-result));
	exit(1);
}

static void open_side(struct side *side)
{
	struct fi_info *hints = fi_allocinfo();
	struct fid_fabric *fabric;
	struct fi_info *info;

	hints->caps = FI_TAGGED | FI_RMA;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED;
	hints->fabric_attr->prov_name = strdup("onload");
	must(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	must(fi_fabric(info->fabric_attr, &fabric, NULL));
	must(fi_domain(fabric, info, &side->domain, NULL));
	must(fi_av_open(side->domain, &(struct fi_av_attr){0}, &side->av, NULL));
	must(fi_cq_open(side->domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED},
			&side->cq, NULL));
	must(fi_endpoint(side->domain, info, &side->ep, NULL));
	must(fi_ep_bind(side->ep, &side->av->fid, 0));
	must(fi_ep_bind(side->ep, &side->cq->fid, FI_SEND | FI_RECV));
	must(fi_enable(side->ep));
	fi_freeinfo(hints);
	fi_freeinfo(info);
}

static void introduce(const struct side *side, const struct side *other)
{
	char name[FI_NAME_MAX];

	must(fi_getname(&other->ep->fid, name, &(size_t){sizeof(name)}));
	must(fi_av_insert(side->av, name, 1, NULL, 0, NULL));
}

OL_INLINE size_t reap(const struct side *side, size_t most)
{
	struct fi_cq_tagged_entry entries[BATCH_MAX];
	const ssize_t taken = fi_cq_read(side->cq, entries, most);

	must(taken == -FI_EAGAIN ? 0 : taken);
	return taken < 0 ? 0 : (size_t)taken;
}

/* The adapter does all its work before it answers a command. */
static void await_adapter(void)
{
	counted("requests");
}

static OL_NOINLINE void origin_inject(void)
{
	for (size_t i = 0; i < batch; i++)
		must(fi_tinject(origin.ep, &words[i], sizeof(*words), 0, i));
}

static OL_NOINLINE void origin_put(void)
{
	for (size_t i = 0; i < batch; i++)
		must(fi_write(origin.ep, &words[i], sizeof(*words), NULL, 0, (uintptr_t)&exposed[i],
			      key, NULL));
}

static OL_NOINLINE void origin_get(void)
{
	for (size_t i = 0; i < batch; i++)
		must(fi_read(origin.ep, &words[i], sizeof(*words), NULL, 0, (uintptr_t)&exposed[i],
			     key, NULL));
}

static OL_NOINLINE size_t origin_poll(size_t most)
{
	return reap(&origin, most);
}

static OL_NOINLINE void target_post(void)
{
	for (size_t i = 0; i < batch; i++)
		must(fi_trecv(target.ep, &exposed[i], sizeof(*exposed), NULL, FI_ADDR_UNSPEC, i, 0,
			      NULL));
}

static OL_NOINLINE size_t target_poll(size_t most)
{
	return reap(&target, most);
}

/* Now and then the sender has a completion or credits to take. */
static void pass_messages(bool connecting, uint64_t time_step)
{
	const uint64_t completions = counted("completions");

	target_post();
	origin_inject();
	for (size_t left = batch; left; left -= target_poll(left)) {
		await_adapter();
		simulated_now += time_step;
		if (connecting)
			reap(&origin, 1);
	}
	if (counted("completions") > completions + batch)
		origin_poll(1);
}

static void access_memory(void (*post)(void))
{
	post();
	for (size_t left = batch; left; left -= origin_poll(left))
		await_adapter();
}

static const char *operation;
static uint64_t count;

/* In a new thread, which has not learnt from empty polls that its core is crowded. */
static void *measure(void *unused)
{
	const bool gets = !strcmp(operation, "get");

	for (uint64_t first = 0; first < count; first += batch) {
		(gets ? exposed : words)[batch - 1] = first;
		if (strcmp(operation, "message") != 0)
			access_memory(gets ? origin_get : origin_put);
		else
			pass_messages(false, 0);
		must(exposed[batch - 1] == words[batch - 1] ? 0 : -FI_ECRC);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	struct fid_mr *mr;
	pthread_t thread;

	batch = argc == 4 ? strtoul(argv[3], NULL, 10) : 0;
	if (!batch || batch > BATCH_MAX)
		return 2;
	open_side(&origin);
	open_side(&target);
	introduce(&origin, &target);
	introduce(&target, &origin);
	must(fi_mr_reg(target.domain, exposed, sizeof(exposed), FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
		       0, 0, &mr, NULL));
	key = fi_mr_key(mr);
	/* Until the timers that connecting left behind have run out. */
	for (int round = 0; round < 200; round++)
		pass_messages(true, 10 * OL_MS);
	/* Until what the last timers sent has been answered. */
	for (int round = 0; round < 400; round++)
		pass_messages(true, 0);
	operation = argv[1];
	count = strtoull(argv[2], NULL, 10);
	return pthread_create(&thread, NULL, measure, NULL) || pthread_join(thread, NULL);
}

/*
 * Operations on itself, for callgrind to count:
 * short_path message|wildcard-message|longer-message|put|fetch-add COUNT
 */
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/compiler.h"

#define WINDOW 16
#define KEY 1
#define LONG_WORDS 16
#define QUIET_US 600000	 /* more than two keep-alive ticks */
#define WARM_WINDOWS 300 /* the caller has taken its bias back by then */

static struct fid_ep *ep;
static struct fid_cq *cq;
static uint64_t exposed;
static fi_addr_t source;

static void must(ssize_t result)
{
	if (result >= 0)
		return;
	fprintf(stderr, "short_path: %s\n", fi_strerror((int)-result));
	exit(1);
}

static void open_endpoint(void)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED};
	struct fi_av_attr av_attr = {0};
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_info *info;
	struct fid_av *av;
	struct fid_mr *mr;
	char name[FI_NAME_MAX];
	size_t length = sizeof(name);

	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup("onload");
	must(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	must(fi_fabric(info->fabric_attr, &fabric, NULL));
	must(fi_domain(fabric, info, &domain, NULL));
	must(fi_mr_reg(domain, &exposed, sizeof(exposed), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY,
		       0, &mr, NULL));
	must(fi_av_open(domain, &av_attr, &av, NULL));
	must(fi_cq_open(domain, &cq_attr, &cq, NULL));
	must(fi_endpoint(domain, info, &ep, NULL));
	must(fi_ep_bind(ep, &av->fid, 0));
	must(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
	must(fi_enable(ep));
	must(fi_getname(&ep->fid, name, &length));
	must(fi_av_insert(av, name, 1, NULL, 0, NULL));
	fi_freeinfo(hints);
	fi_freeinfo(info);
}

OL_INLINE void complete_window(void)
{
	struct fi_cq_tagged_entry entries[WINDOW];

	for (ssize_t left = WINDOW, count; left; left -= count) {
		count = fi_cq_read(cq, entries, WINDOW);
		count = count == -FI_EAGAIN ? 0 : count;
		must(count);
	}
}

/* Each of these returns what the last operation of its window brought. */

OL_INLINE uint64_t exchange_window(uint64_t first, size_t size)
{
	static uint64_t sent[LONG_WORDS];
	static uint64_t received[WINDOW][LONG_WORDS];

	for (uint64_t i = 0; i < WINDOW; i++)
		must(fi_trecv(ep, received[i], size, NULL, source, i, 0, NULL));
	for (uint64_t i = 0; i < WINDOW; i++) {
		*sent = first + i;
		must(fi_tinject(ep, sent, size, 0, i));
	}
	complete_window();
	return *received[WINDOW - 1];
}

static uint64_t send_window(uint64_t first)
{
	return exchange_window(first, sizeof(uint64_t));
}

static uint64_t send_longer_window(uint64_t first)
{
	return exchange_window(first, LONG_WORDS * sizeof(uint64_t));
}

static uint64_t put_window(uint64_t first)
{
	uint64_t values[WINDOW];

	for (uint64_t i = 0; i < WINDOW; i++) {
		values[i] = first + i;
		must(fi_write(ep, &values[i], sizeof(*values), NULL, 0, 0, KEY, NULL));
	}
	complete_window();
	return exposed;
}

static uint64_t add_window(uint64_t first)
{
	static const uint64_t one = 1;
	uint64_t fetched[WINDOW];

	exposed = first;
	for (uint64_t i = 0; i < WINDOW; i++)
		must(fi_fetch_atomic(ep, &one, 1, NULL, &fetched[i], NULL, 0, 0, KEY, FI_UINT64,
				     FI_SUM, NULL));
	complete_window();
	return fetched[WINDOW - 1];
}

static OL_NOINLINE void counted(uint64_t (*window)(uint64_t first), uint64_t operations)
{
	for (uint64_t first = 0; first < operations; first += WINDOW)
		must(window(first) == first + WINDOW - 1 ? 0 : -FI_ECRC);
}

static long other_threads_switches(void)
{
	struct rusage all;
	struct rusage own;

	must(getrusage(RUSAGE_SELF, &all) | getrusage(RUSAGE_THREAD, &own));
	return all.ru_nvcsw + all.ru_nivcsw - own.ru_nvcsw - own.ru_nivcsw;
}

/*
 * Stays away until the engine sleeps for good. Under valgrind a lease ends before its next renewal,
 * so beside a polling caller an engine that has once woken keeps coming back.
 */
static void let_engine_settle(void)
{
	long before;

	do {
		before = other_threads_switches();
		usleep(QUIET_US);
	} while (other_threads_switches() != before);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	uint64_t (*const window)(uint64_t first) = !strcmp(argv[1], "put")	   ? put_window
						   : !strcmp(argv[1], "fetch-add") ? add_window
						   : !strcmp(argv[1], "longer-message")
							   ? send_longer_window
							   : send_window;

	source = !strcmp(argv[1], "wildcard-message") ? FI_ADDR_UNSPEC : 0;
	open_endpoint();
	window(0);
	let_engine_settle();
	for (int i = 0; i < WARM_WINDOWS; i++)
		window(0);
	counted(window, strtoull(argv[2], NULL, 10));
	return 0;
}

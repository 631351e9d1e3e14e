/* ring [PROCESSES [SECONDS]]: starts the processes and connects them. See collectives.c. */
#include <err.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "ring.h"

#define MOST_PROCESSES 64

/* Stands in for a job's launcher. No payload passes through it. */
static struct launcher {
	pthread_barrier_t barrier;
	atomic_uint_least64_t finished;
	char names[MOST_PROCESSES][FI_NAME_MAX];
} * launcher;

static int patience; /* seconds */

void check_result(ssize_t result, const char *call)
{
	if (result < 0)
		errx(1, "%s: %s", call, fi_strerror((int)-result));
}

void meet(void)
{
	pthread_barrier_wait(&launcher->barrier);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void compute_until_finished(const struct member *member, uint64_t number, const char *collective)
{
	volatile double chaos = 0.3;
	double began = now();

	while (atomic_load(&launcher->finished) < number) {
		for (int i = 0; i < 1000; i++)
			chaos = 3.9 * chaos * (1 - chaos);
		if (member->rank > 0)
			continue;
		atomic_store(&launcher->finished, member->region->finished);
		if (now() - began > patience)
			errx(1, "the %s did not finish in %d s of computing", collective, patience);
	}
	if (member->rank == 0)
		printf("the %s of %zu bytes finished in %.3f ms, while all %d processes computed\n",
		       collective, sizeof(member->region->sums), 1e3 * (now() - began),
		       member->size);
}

static struct fi_info *find_provider(void)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *info;

	if (!hints)
		errx(1, "out of memory");
	hints->caps = FI_TAGGED | FI_RMA | FI_ATOMIC | FI_TRIGGER;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("onload");
	check(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

static bool take_part(int rank, int size)
{
	static struct region region;
	struct member member = {.rank = rank, .size = size, .region = &region};
	struct fid_cntr **counters[] = {&member.received, &member.sent, &member.told, &member.added,
					&member.passed};
	const size_t counter_count = sizeof(counters) / sizeof(*counters);
	struct fi_cntr_attr blocking = {.wait_obj = FI_WAIT_UNSPEC};
	struct fi_info *info = find_provider();
	size_t name_size = FI_NAME_MAX;
	struct fid_fabric *fabric;
	struct fid_av *addresses;
	struct fid_cq *errors;
	struct fid_mr *exposed;

	check(fi_fabric(info->fabric_attr, &fabric, NULL));
	check(fi_domain(fabric, info, &member.domain, NULL));
	check(fi_av_open(member.domain, &(struct fi_av_attr){0}, &addresses, NULL));
	check(fi_cq_open(member.domain, &(struct fi_cq_attr){0}, &errors, NULL));
	for (size_t i = 0; i < counter_count; i++)
		check(fi_cntr_open(member.domain, &blocking, counters[i], NULL));
	check(fi_mr_reg(member.domain, &region, sizeof(region), FI_REMOTE_WRITE, 0, REGION_KEY, 0,
			&exposed, NULL));
	check(fi_endpoint(member.domain, info, &member.endpoint, NULL));
	check(fi_ep_bind(member.endpoint, &addresses->fid, 0));
	check(fi_ep_bind(member.endpoint, &errors->fid,
			 FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION));
	check(fi_ep_bind(member.endpoint, &member.received->fid, FI_RECV));
	check(fi_ep_bind(member.endpoint, &member.sent->fid, FI_SEND | FI_WRITE));
	check(fi_enable(member.endpoint));
	check(fi_getname(&member.endpoint->fid, launcher->names[rank], &name_size));
	meet();
	if (fi_av_insert(addresses, launcher->names[(rank + 1) % size], 1, &member.next, 0, NULL) !=
	    1)
		errx(1, "the next process's address was refused");

	bool right = broadcast(&member);
	right &= reduce(&member);
	meet();

	check(fi_close(&member.endpoint->fid));
	check(fi_close(&exposed->fid));
	for (size_t i = 0; i < counter_count; i++)
		check(fi_close(&(*counters[i])->fid));
	check(fi_close(&errors->fid));
	check(fi_close(&addresses->fid));
	check(fi_close(&member.domain->fid));
	check(fi_close(&fabric->fid));
	fi_freeinfo(info);
	return right;
}

static int number_argument(const char *text, int least, int most)
{
	char *end;
	long number = strtol(text, &end, 10);

	if (*end || number < least || number > most)
		errx(2, "\"%s\" is not from %d to %d. Usage: ring [PROCESSES [SECONDS]]", text,
		     least, most);
	return (int)number;
}

int main(int argc, char **argv)
{
	int size = argc > 1 ? number_argument(argv[1], 2, MOST_PROCESSES) : 4;
	pthread_barrierattr_t between_processes;
	int status;

	patience = argc > 2 ? number_argument(argv[2], 1, 3600) : 60;
	launcher = mmap(NULL, sizeof(*launcher), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	if (launcher == MAP_FAILED)
		err(1, "mmap");
	pthread_barrierattr_init(&between_processes);
	pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&launcher->barrier, &between_processes, size);

	for (int rank = 0; rank < size; rank++) {
		pid_t child = fork();

		if (child < 0)
			err(1, "fork");
		if (child > 0)
			continue;
		/* If one fails the parent ends, and the others must not wait for ever. */
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (!take_part(rank, size))
			errx(1, "rank %d has a wrong result", rank);
		return 0;
	}
	while (wait(&status) > 0)
		if (status)
			errx(1, "a process failed");
	puts("every process has the right result");
	return 0;
}

/* A ring of processes on one node, each with a libfabric endpoint. */
#ifndef EXAMPLES_RING_RING_H
#define EXAMPLES_RING_RING_H

#include <rdma/fi_trigger.h>
#include <stdbool.h>

#define COUNT (1 << 17)

/* What a process lets the others write, as one region with offsets for addresses. */
#define REGION_KEY 1
struct region {
	/* On rank 0: how many collectives have gone all the way round. */
	volatile uint64_t finished;
	int64_t sums[COUNT];
};

struct member {
	int rank;
	int size;
	struct region *region;
	struct fid_domain *domain;
	struct fid_ep *endpoint;
	struct fid_cntr *received; /* bound to the endpoint's receives */
	struct fid_cntr *sent;	   /* bound to its sends and writes */
	struct fid_cntr *told;	   /* these three are for deferred work */
	struct fid_cntr *added;
	struct fid_cntr *passed;
	fi_addr_t next;
};

/* Ends the process, and with it the ring, if a libfabric call fails. */
#define check(call) check_result(call, #call)
void check_result(ssize_t result, const char *call);

/* Waits for all the processes, without calling the provider. */
void meet(void);

/* Computes, with no call to the provider, until rank 0's `finished` reaches the number. */
void compute_until_finished(const struct member *member, uint64_t number, const char *collective);

/* Each returns whether this process has the right result. */
bool broadcast(const struct member *member);
bool reduce(const struct member *member);

#endif

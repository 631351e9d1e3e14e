/* The process's libfabric endpoint, its peers, and the operations on it. */
#ifndef ONLOAD_PML_ENDPOINT_H
#define ONLOAD_PML_ENDPOINT_H

#include <ompi_config.h>

#include <ompi/communicator/communicator.h>
#include <rdma/fi_tagged.h>

#include "base/list.h"

struct pml_peer {
	fi_addr_t address;
	volatile bool blocked;	/* later sends must go behind `backlog` */
	struct ol_list backlog; /* of operations that the provider had no room for */
	struct ol_list node;	/* among the blocked */
};

/* One send or receive. */
struct pml_operation {
	struct fi_context context;
	/* `error` is a positive libfabric code, or 0. */
	void (*ended)(struct pml_operation *operation, const struct fi_cq_tagged_entry *entry,
		      int error);
	void *buffer;
	size_t length;
	uint64_t tag;
	uint64_t data;	/* of a send; a receive's ignored bits */
	uint64_t flags; /* for fi_tsendmsg or fi_trecvmsg */
	struct ol_list node;
};

extern struct pml_endpoint {
	struct fid_ep *ep;
	size_t inject_size;
	opal_recursive_mutex_t lock; /* over peers, backlogs and streams */
} pml_endpoint;

/* Opens the endpoint, and publishes its name under `component`. Says why if it cannot. */
int pml_endpoint_open(const mca_base_component_t *component, bool threads);
int pml_endpoint_close(void);

int pml_add_comm(ompi_communicator_t *communicator);
int pml_del_comm(ompi_communicator_t *communicator);

struct pml_peer *pml_find_peer(ompi_communicator_t *communicator, int rank);

/* Ends the job if the rank has published no name. */
OL_INLINE struct pml_peer *pml_peer_of(ompi_communicator_t *communicator, int rank)
{
	struct pml_peer *peer = ((struct pml_peer **)communicator->c_pml_comm)[rank];

	return ol_likely(peer) ? peer : pml_find_peer(communicator, rank);
}

/* Neither waits. A failure is told to `ended`, perhaps during the call. */
void pml_post_send(struct pml_peer *peer, struct pml_operation *operation);
void pml_post_receive(fi_addr_t source, struct pml_operation *operation);

/* Returns how many operations ended. */
int pml_progress(void);

/* For a failure that no caller can be told of. */
_Noreturn OL_PRINTF(1, 2) void pml_abort(const char *format, ...);

#endif

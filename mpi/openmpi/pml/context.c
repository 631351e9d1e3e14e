/*
 * Each member of a session's communicator sends its number to every other. Open MPI would ask PMIx
 * instead, but not every PMIx keeps these numbers: Debian 13's does not.
 */
#include "mpi/openmpi/pml/context.h"

#include "mpi/openmpi/pml/envelope.h"

#if OMPI_MAJOR_VERSION == 4
void pml_contexts_exchange(ompi_communicator_t *communicator)
{
}
#else
static void exchanged(struct pml_operation *operation, const struct fi_cq_tagged_entry *entry,
		      int error)
{
	struct pml_request *request = pml_request_with(operation);

	if (error)
		pml_abort("rank %d was lost while a communicator was being made", request->rank);
	if (request->mode == PML_RECEIVE)
		pml_communicator_of(request)->c_index_vec[request->rank] = (uint32_t)entry->data;
	pml_request_end(request, 0);
}

/* The request keeps the communicator until the transfer has ended. */
static void start(ompi_communicator_t *communicator, int rank, mca_pml_base_send_mode_t mode)
{
	const ompi_comm_extended_cid_t id = ompi_comm_get_extended_cid(communicator);
	const uint64_t hash =
		(id.cid_base * 0x9e3779b97f4a7c15 ^ id.cid_sub.u64) * 0x9e3779b97f4a7c15;
	struct pml_request *request = pml_request_new(communicator, rank, 0);
	struct pml_peer *peer = pml_peer_of(communicator, rank);

	request->mode = mode;
	request->operation = (struct pml_operation){
		.ended = exchanged,
		.tag = pml_tag(PML_PIECES_CONTEXT, 0, (int)(hash >> 33)),
		.data = mode == PML_RECEIVE ? 0 : pml_own_context(communicator)};
	pml_request_begin(request);
	if (mode == PML_RECEIVE)
		pml_post_receive(peer->address, &request->operation);
	else
		pml_post_send(peer, &request->operation);
	pml_request_release(request);
}

void pml_contexts_exchange(ompi_communicator_t *communicator)
{
	if (OMPI_COMM_IS_GLOBAL_INDEX(communicator))
		return;
	for (int rank = 0; rank < communicator->c_remote_group->grp_proc_count; rank++) {
		start(communicator, rank, PML_RECEIVE);
		start(communicator, rank, MCA_PML_BASE_SEND_STANDARD);
	}
}

/* No such communicator has the number 0, which is MPI_COMM_WORLD's. */
uint32_t pml_context_await(ompi_communicator_t *communicator, int rank)
{
	const volatile uint32_t *context = &communicator->c_index_vec[rank];

	while (!*context)
		pml_progress();
	return *context;
}
#endif

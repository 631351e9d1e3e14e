#include "mpi/openmpi/pml/transfers.h"

#include <ompi/message/message.h>
#include <opal/runtime/opal_progress.h>
#include <rdma/fi_errno.h>

#include "mpi/openmpi/pml/context.h"
#include "mpi/openmpi/pml/envelope.h"
#include "mpi/openmpi/pml/stream.h"
#include "mpi/openmpi/pml/unpack.h"

OL_INLINE struct pml_request *note_envelope(struct pml_operation *operation,
					    const struct fi_cq_tagged_entry *entry)
{
	struct pml_request *request = pml_request_with(operation);

	request->base.req_status.MPI_SOURCE = pml_rank_of(entry->data);
	request->base.req_status.MPI_TAG = (int32_t)entry->tag;
	request->base.req_status._ucount = entry->len;
	return request;
}

static OL_NOINLINE void take_stream(struct pml_request *request,
				    const struct fi_cq_tagged_entry *entry)
{
	const size_t length = pml_stream_bytes_of(entry->data);

	request->base.req_status._ucount = ol_min(length, request->length);
	pml_stream_receive(request, pml_stream_of(entry->tag), length);
}

static void received(struct pml_operation *operation, const struct fi_cq_tagged_entry *entry,
		     int error)
{
	struct pml_request *request = note_envelope(operation, entry);

	if (ol_unlikely(request->datatype))
		pml_unpacker_close(operation->buffer);
	if (ol_unlikely(pml_stream_of(entry->tag)) && !error)
		take_stream(request, entry);
	else
		pml_request_end(request, error);
}

OL_INLINE void post(struct pml_request *request, uint64_t flags)
{
	ompi_communicator_t *communicator = pml_communicator_of(request);
	struct pml_operation *operation = &request->operation;

	pml_request_begin(request);
	operation->tag = pml_tag(pml_own_context(communicator), 0,
				 request->tag == MPI_ANY_TAG ? 0 : request->tag);
	operation->data = pml_ignored_bits(request->tag);
	operation->flags = flags;
	pml_post_receive(request->rank == MPI_ANY_SOURCE
				 ? FI_ADDR_UNSPEC
				 : pml_peer_of(communicator, request->rank)->address,
			 operation);
}

OL_INLINE void start(struct pml_request *request, uint64_t flags)
{
	request->operation.ended = received;
	request->operation.buffer = request->buffer;
	request->operation.length = request->length;
	if (ol_unlikely(request->datatype)) {
		request->operation.buffer = pml_unpacker_open(request);
		flags |= FI_ONLOAD_SINK;
	}
	post(request, flags);
}

static int start_persistent(size_t count, ompi_request_t **requests)
{
	for (size_t i = 0; i < count; i++)
		start(pml_request_of(requests[i]), 0);
	return OMPI_SUCCESS;
}

OL_INLINE struct pml_request *make(void *buffer, size_t count, ompi_datatype_t *datatype, int rank,
				   int tag, ompi_communicator_t *communicator)
{
	struct pml_request *request = pml_request_new(communicator, rank, tag);

	request->mode = PML_RECEIVE;
	pml_request_describe(request, buffer, count, datatype);
	return request;
}

int pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
		   ompi_communicator_t *communicator, ompi_request_t **made)
{
	struct pml_request *request = make(buffer, count, datatype, rank, tag, communicator);

	pml_request_persist(request, start_persistent);
	*made = &request->base;
	return OMPI_SUCCESS;
}

int pml_irecv(void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
	      ompi_communicator_t *communicator, ompi_request_t **made)
{
	struct pml_request *request = make(buffer, count, datatype, rank, tag, communicator);

	*made = &request->base;
	start(request, 0);
	return OMPI_SUCCESS;
}

int pml_recv(void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
	     ompi_communicator_t *communicator, ompi_status_public_t *status)
{
	struct pml_request *request = make(buffer, count, datatype, rank, tag, communicator);

	start(request, 0);
	return pml_request_finish(request, status);
}

/* Probes. One that finds nothing ends as if it had been cancelled. */

static void peeked(struct pml_operation *operation, const struct fi_cq_tagged_entry *entry,
		   int error)
{
	struct pml_request *request = note_envelope(operation, entry);

	if (pml_stream_of(entry->tag))
		request->base.req_status._ucount = pml_stream_bytes_of(entry->data);
	pml_request_end(request, error == FI_ENOMSG ? FI_ECANCELED : error);
}

/* With `message`, what is found is claimed, and the request is kept there for its receive. */
static int probe(int rank, int tag, ompi_communicator_t *communicator, int *found,
		 ompi_message_t **message, ompi_status_public_t *status)
{
	struct pml_request *request = pml_request_new(communicator, rank, tag);
	const ompi_status_public_t *outcome = &request->base.req_status;

	request->mode = PML_RECEIVE;
	request->operation = (struct pml_operation){.ended = peeked};
	post(request, FI_PEEK | (message ? FI_CLAIM : 0));
	while (!REQUEST_COMPLETE(&request->base))
		pml_progress();
	opal_atomic_rmb();
	const int error = outcome->MPI_ERROR;

	*found = !error && !outcome->_cancelled;
	if (*found && status != MPI_STATUS_IGNORE)
		OMPI_COPY_STATUS(status, *outcome, false);
	if (*found && message) {
		*message = ompi_message_alloc();
		if (!*message)
			pml_abort("out of memory");
		(*message)->comm = communicator;
		(*message)->req_ptr = request;
		(*message)->peer = outcome->MPI_SOURCE;
		(*message)->count = outcome->_ucount;
		return OMPI_SUCCESS;
	}
	pml_request_release(request);
	if (message)
		*message = MPI_MESSAGE_NULL;
	if (!*found)
		opal_progress();
	return error;
}

int pml_iprobe(int rank, int tag, ompi_communicator_t *communicator, int *found,
	       ompi_status_public_t *status)
{
	return probe(rank, tag, communicator, found, NULL, status);
}

int pml_improbe(int rank, int tag, ompi_communicator_t *communicator, int *found,
		ompi_message_t **message, ompi_status_public_t *status)
{
	return probe(rank, tag, communicator, found, message, status);
}

int pml_mprobe(int rank, int tag, ompi_communicator_t *communicator, ompi_message_t **message,
	       ompi_status_public_t *status)
{
	int found = 0;
	int error = OMPI_SUCCESS;

	while (!found && !error)
		error = probe(rank, tag, communicator, &found, message, status);
	return error;
}

int pml_probe(int rank, int tag, ompi_communicator_t *communicator, ompi_status_public_t *status)
{
	return pml_mprobe(rank, tag, communicator, NULL, status);
}

int pml_imrecv(void *buffer, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
	       ompi_request_t **made)
{
	struct pml_request *request = (*message)->req_ptr;

	ompi_message_return(*message);
	*message = MPI_MESSAGE_NULL;
	pml_request_describe(request, buffer, count, datatype);
	*made = &request->base;
	start(request, FI_CLAIM);
	return OMPI_SUCCESS;
}

int pml_mrecv(void *buffer, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
	      ompi_status_public_t *status)
{
	ompi_request_t *made;

	pml_imrecv(buffer, count, datatype, message, &made);
	return pml_request_finish(pml_request_of(made), status);
}

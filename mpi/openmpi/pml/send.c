#include "mpi/openmpi/pml/transfers.h"

#include <ompi/mca/pml/base/pml_base_bsend.h>
#include <string.h>

#include "mpi/openmpi/pml/context.h"
#include "mpi/openmpi/pml/envelope.h"
#include "mpi/openmpi/pml/stream.h"

static void sent(struct pml_operation *operation, const struct fi_cq_tagged_entry *entry, int error)
{
	pml_request_end(pml_request_with(operation), error);
}

static void announced(struct pml_operation *operation, const struct fi_cq_tagged_entry *entry,
		      int error)
{
	const unsigned number = pml_stream_of(operation->tag);

	if (!error) {
		pml_stream_send(pml_request_with(operation), number);
		return;
	}
	pml_stream_free_number(number);
	pml_request_end(pml_request_with(operation), error);
}

static void pack_whole(const struct pml_request *request, void *to)
{
	opal_convertor_t convertor;

	pml_request_convertor(request, true, &convertor);
	pml_pack(&convertor, to, request->length);
	OBJ_DESTRUCT(&convertor);
}

/* Makes the operation announce a stream, or carry a packed copy. */
static OL_NOINLINE void close_gaps(struct pml_request *request)
{
	struct pml_operation *operation = &request->operation;
	const bool streams =
		request->length > PML_PIECE_BYTES && request->length <= PML_STREAM_BYTES_MAX;
	const unsigned number = streams ? pml_stream_number() : 0;

	if (!number) {
		operation->buffer = request->packed = pml_allocate(request->length);
		pack_whole(request, request->packed);
		return;
	}
	operation->ended = announced;
	operation->length = operation->flags = 0;
	operation->tag |= pml_tag(0, number, 0);
	operation->data |= (uint64_t)request->length << PML_RANK_BITS;
}

OL_INLINE void begin(struct pml_request *request)
{
	ompi_communicator_t *communicator = pml_communicator_of(request);
	struct pml_operation *operation = &request->operation;

	pml_request_begin(request);
	request->base.req_status.MPI_SOURCE = communicator->c_my_rank;
	request->base.req_status.MPI_TAG = request->tag;
	request->base.req_status._ucount = request->length;
	operation->ended = sent;
	operation->buffer = request->buffer;
	operation->length = request->length;
	operation->tag = pml_tag(pml_context_at(communicator, request->rank), 0, request->tag);
	operation->data = (uint64_t)communicator->c_my_rank;
	operation->flags = request->mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? FI_MATCH_COMPLETE : 0;
}

OL_INLINE void post(struct pml_request *request)
{
	pml_post_send(pml_peer_of(pml_communicator_of(request), request->rank),
		      &request->operation);
}

static void copy_sent(struct pml_operation *operation, const struct fi_cq_tagged_entry *entry,
		      int error)
{
	if (error)
		pml_abort("a buffered send was lost, so the job ends");
	if (operation->length)
		mca_pml_base_bsend_request_free(operation->buffer);
	pml_request_end(pml_request_with(operation), 0);
}

/* A request of the component's own sends the copy in the attached buffer. */
static OL_NOINLINE int start_buffered(struct pml_request *request)
{
	void *room = request->length ? mca_pml_base_bsend_request_alloc_buf(request->length) : NULL;

	/* That failure has polled, which may have made room. */
	if (request->length && !room &&
	    !(room = mca_pml_base_bsend_request_alloc_buf(request->length)))
		return OMPI_ERR_BUFFER;
	struct pml_request *copy =
		pml_request_new(pml_communicator_of(request), request->rank, request->tag);

	if (request->datatype)
		pack_whole(request, room);
	else if (room)
		memcpy(room, request->buffer, request->length);
	copy->mode = MCA_PML_BASE_SEND_STANDARD;
	copy->buffer = room;
	copy->length = request->length;
	begin(copy);
	copy->operation.ended = copy_sent;
	post(copy);
	pml_request_release(copy);
	begin(request);
	pml_request_end(request, 0);
	return OMPI_SUCCESS;
}

OL_INLINE int start(struct pml_request *request)
{
	if (ol_unlikely(request->mode == MCA_PML_BASE_SEND_BUFFERED))
		return start_buffered(request);
	begin(request);
	if (ol_unlikely(request->datatype))
		close_gaps(request);
	post(request);
	return OMPI_SUCCESS;
}

static int start_persistent(size_t count, ompi_request_t **requests)
{
	int error = OMPI_SUCCESS;

	for (size_t i = 0; i < count && !error; i++)
		error = start(pml_request_of(requests[i]));
	return error;
}

OL_INLINE struct pml_request *make(const void *buffer, size_t count, ompi_datatype_t *datatype,
				   int rank, int tag, mca_pml_base_send_mode_t mode,
				   ompi_communicator_t *communicator)
{
	struct pml_request *request = pml_request_new(communicator, rank, tag);

	request->mode = mode;
	pml_request_describe(request, buffer, count, datatype);
	return request;
}

/* The short path: such a send needs no request. False if it is not one, or finds no room. */
OL_INLINE bool inject(const void *buffer, size_t count, const ompi_datatype_t *datatype, int rank,
		      int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *communicator)
{
	const size_t length = count * datatype->super.size;

	if (length > pml_endpoint.inject_size || mode == MCA_PML_BASE_SEND_SYNCHRONOUS ||
	    !pml_is_contiguous(datatype, count))
		return false;
	const struct pml_peer *peer = pml_peer_of(communicator, rank);

	return ol_likely(!peer->blocked) &&
	       !fi_tinjectdata(pml_endpoint.ep, (const char *)buffer + datatype->super.true_lb,
			       length, (uint64_t)communicator->c_my_rank, peer->address,
			       pml_tag(pml_context_at(communicator, rank), 0, tag));
}

static OL_NOINLINE int start_new(const void *buffer, size_t count, ompi_datatype_t *datatype,
				 int rank, int tag, mca_pml_base_send_mode_t mode,
				 ompi_communicator_t *communicator, ompi_request_t **made)
{
	struct pml_request *request = make(buffer, count, datatype, rank, tag, mode, communicator);
	const int error = start(request);

	if (error)
		pml_request_release(request);
	else
		*made = &request->base;
	return error;
}

int pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
		   mca_pml_base_send_mode_t mode, ompi_communicator_t *communicator,
		   ompi_request_t **made)
{
	struct pml_request *request = make(buffer, count, datatype, rank, tag, mode, communicator);

	pml_request_persist(request, start_persistent);
	*made = &request->base;
	return OMPI_SUCCESS;
}

int pml_isend(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
	      mca_pml_base_send_mode_t mode, ompi_communicator_t *communicator,
	      ompi_request_t **made)
{
	if (!inject(buffer, count, datatype, rank, tag, mode, communicator))
		return start_new(buffer, count, datatype, rank, tag, mode, communicator, made);
	*made = &ompi_request_empty;
	return OMPI_SUCCESS;
}

int pml_send(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
	     mca_pml_base_send_mode_t mode, ompi_communicator_t *communicator)
{
	ompi_request_t *made;

	if (inject(buffer, count, datatype, rank, tag, mode, communicator))
		return OMPI_SUCCESS;
	const int error = start_new(buffer, count, datatype, rank, tag, mode, communicator, &made);

	return error ? error : pml_request_finish(pml_request_of(made), MPI_STATUS_IGNORE);
}

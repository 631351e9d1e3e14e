/* An MPI request, and the buffer that it describes. */
#ifndef ONLOAD_PML_REQUEST_H
#define ONLOAD_PML_REQUEST_H

#include "mpi/openmpi/pml/endpoint.h"

#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/pml/pml.h>
#include <opal/datatype/opal_convertor.h>
#include <stdatomic.h>

#define PML_RECEIVE MCA_PML_BASE_SEND_SIZE /* as a mode */

typedef struct pml_request {
	ompi_request_t base;
	struct pml_operation operation;
	atomic_int holds; /* the caller's, and one for each transfer */
	int rank;
	int tag;
	mca_pml_base_send_mode_t mode;
	void *buffer;		   /* with no `datatype`, the first of `length` bytes */
	size_t length;		   /* when packed */
	ompi_datatype_t *datatype; /* NULL unless the data has gaps */
	size_t count;
	void *packed; /* of a send, from malloc; may be NULL */
} pml_request_t;

extern opal_free_list_t pml_requests;

int pml_requests_open(void);
void pml_requests_close(void);

OL_INLINE struct pml_request *pml_request_of(ompi_request_t *base)
{
	return ol_container_of(base, struct pml_request, base);
}

OL_INLINE struct pml_request *pml_request_with(struct pml_operation *operation)
{
	return ol_container_of(operation, struct pml_request, operation);
}

OL_INLINE ompi_communicator_t *pml_communicator_of(const struct pml_request *request)
{
	return request->base.req_mpi_object.comm;
}

OL_INLINE bool pml_is_contiguous(const ompi_datatype_t *datatype, size_t count)
{
	const unsigned flags = datatype->super.flags;

	return (flags & OPAL_DATATYPE_FLAG_NO_GAPS) || !count ||
	       (count == 1 && (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS));
}

OL_INLINE void pml_request_describe(struct pml_request *request, const void *buffer, size_t count,
				    ompi_datatype_t *datatype)
{
	request->length = count * datatype->super.size;
	if (ol_likely(pml_is_contiguous(datatype, count) || !request->length)) {
		request->buffer = (char *)buffer + datatype->super.true_lb;
		return;
	}
	request->buffer = (void *)buffer;
	request->count = count;
	request->datatype = datatype;
	OBJ_RETAIN(datatype);
}

/* It is inactive, and has no buffer yet. */
OL_INLINE struct pml_request *pml_request_new(ompi_communicator_t *communicator, int rank, int tag)
{
	struct pml_request *request = (struct pml_request *)opal_free_list_get(&pml_requests);

	if (ol_unlikely(!request))
		pml_abort("out of memory");
	OMPI_REQUEST_INIT(&request->base, false);
	request->base.req_mpi_object.comm = communicator;
	OBJ_RETAIN(communicator);
	atomic_store_explicit(&request->holds, 1, memory_order_relaxed);
	request->rank = rank;
	request->tag = tag;
	return request;
}

OL_INLINE void pml_request_persist(struct pml_request *request, ompi_request_start_fn_t start)
{
	OMPI_REQUEST_INIT(&request->base, true);
	request->base.req_start = start;
}

/* Returns the holds that are left. */
OL_INLINE int pml_request_hold(struct pml_request *request, int more)
{
	if (opal_using_threads())
		return atomic_fetch_add(&request->holds, more) + more;
	more += atomic_load_explicit(&request->holds, memory_order_relaxed);
	atomic_store_explicit(&request->holds, more, memory_order_relaxed);
	return more;
}

/* Begins a transfer, which pml_request_end ends. */
OL_INLINE void pml_request_begin(struct pml_request *request)
{
	pml_request_hold(request, 1);
	request->base.req_complete = REQUEST_PENDING;
	request->base.req_state = OMPI_REQUEST_ACTIVE;
	request->base.req_status._cancelled = 0;
}

OL_INLINE void pml_request_release(struct pml_request *request)
{
	if (pml_request_hold(request, -1))
		return;
	ompi_communicator_t *communicator = pml_communicator_of(request);

	if (ol_unlikely(request->datatype)) {
		OBJ_RELEASE(request->datatype);
		request->datatype = NULL;
	}
	OMPI_REQUEST_FINI(&request->base);
	opal_free_list_return(&pml_requests, &request->base.super);
	OBJ_RELEASE(communicator);
}

/* Turns a libfabric code into MPI's, and frees what was packed. */
int pml_request_conclude(struct pml_request *request, int error);

/* `error` is a positive libfabric code, or 0. The rest of the status is set. */
OL_INLINE void pml_request_end(struct pml_request *request, int error)
{
	request->base.req_status.MPI_ERROR = ol_unlikely(error || request->packed)
						     ? pml_request_conclude(request, error)
						     : MPI_SUCCESS;
	ompi_request_complete(&request->base, true);
	pml_request_release(request);
}

void pml_request_await(struct pml_request *request);

/* Waits for it and frees it. Returns its error. */
OL_INLINE int pml_request_finish(struct pml_request *request, ompi_status_public_t *status)
{
	pml_request_await(request);
	const int error = request->base.req_status.MPI_ERROR;

	if (status != MPI_STATUS_IGNORE)
		OMPI_COPY_STATUS(status, request->base.req_status, false);
	pml_request_release(request);
	return error;
}

/* For a request with a `datatype`. The caller destructs the convertor. */
void pml_request_convertor(const struct pml_request *request, bool is_send,
			   opal_convertor_t *convertor);

/* Returns the bytes that were packed. It stops short of an element that does not fit. */
size_t pml_pack(opal_convertor_t *convertor, void *to, size_t room);

/* As malloc, but ends the job if it fails. */
void *pml_allocate(size_t size);

#endif

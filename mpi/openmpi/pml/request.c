#include "mpi/openmpi/pml/request.h"

#include <opal/runtime/opal.h>
#include <opal/runtime/opal_progress.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>

#define REQUESTS_AT_ONCE 64
/* The polls that a blocking call makes between two turns of all Open MPI's components. */
#define OWN_POLLS 32

opal_free_list_t pml_requests;

static int free_request(ompi_request_t **base)
{
	pml_request_release(pml_request_of(*base));
	*base = MPI_REQUEST_NULL;
	return OMPI_SUCCESS;
}

/* A send is never cancelled, as under pml/ob1. Nor is a receive that has matched. */
static int cancel_request(ompi_request_t *base, int complete)
{
	struct pml_request *request = pml_request_of(base);

	if (request->mode == PML_RECEIVE && !REQUEST_COMPLETE(base) &&
	    !fi_cancel(&pml_endpoint.ep->fid, &request->operation.context))
		pml_progress();
	return OMPI_SUCCESS;
}

static void construct(struct pml_request *request)
{
	request->base.req_type = OMPI_REQUEST_PML;
	request->base.req_free = free_request;
	request->base.req_cancel = cancel_request;
	request->datatype = NULL;
	request->packed = NULL;
}

static OBJ_CLASS_INSTANCE(pml_request_t, ompi_request_t, construct, NULL);

int pml_requests_open(void)
{
	OBJ_CONSTRUCT(&pml_requests, opal_free_list_t);
	return opal_free_list_init(&pml_requests, sizeof(struct pml_request), OL_CACHE_LINE,
				   OBJ_CLASS(pml_request_t), 0, 0, 0, -1, REQUESTS_AT_ONCE, NULL, 0,
				   NULL, NULL, NULL);
}

void pml_requests_close(void)
{
	OBJ_DESTRUCT(&pml_requests);
}

int pml_request_conclude(struct pml_request *request, int error)
{
	free(request->packed);
	request->packed = NULL;
	request->base.req_status._cancelled = error == FI_ECANCELED;
	if (!error || error == FI_ECANCELED)
		return MPI_SUCCESS;
	return error == FI_ETRUNC ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER;
}

void pml_request_await(struct pml_request *request)
{
	if (opal_using_threads()) {
		ompi_request_wait_completion(&request->base);
		return;
	}
	for (unsigned polls = 1; !REQUEST_COMPLETE(&request->base); polls++) {
		if (polls % OWN_POLLS && !opal_progress_yield_when_idle)
			pml_progress();
		else
			opal_progress();
	}
}

void pml_request_convertor(const struct pml_request *request, bool is_send,
			   opal_convertor_t *convertor)
{
	OBJ_CONSTRUCT(convertor, opal_convertor_t);
	if (is_send)
		opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor,
							 &request->datatype->super, request->count,
							 request->buffer, 0, convertor);
	else
		opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor,
							 &request->datatype->super, request->count,
							 request->buffer, 0, convertor);
}

size_t pml_pack(opal_convertor_t *convertor, void *to, size_t room)
{
	opal_convertor_pack(convertor, &(struct iovec){to, room}, &(uint32_t){1}, &room);
	return room;
}

void *pml_allocate(size_t size)
{
	void *block = malloc(size);

	if (!block)
		pml_abort("there is no memory for %zu bytes of a message", size);
	return block;
}

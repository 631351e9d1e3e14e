#include "mpi/collectives/operation.h"

#include <stdlib.h>
#include <string.h>

#define ENTRIES_AT_ONCE 8
/* The polls that a blocking collective makes between two turns of the MPI's own progress. */
#define OWN_POLLS 64

atomic_uint operations_pending;

/* It does not complete until the end, so asking for its status is one turn of progress. */
static handle idle_request;

/* MPI lets a member go on once its own part is done, which is FI_INJECT_COMPLETE. */
static ssize_t post(struct operation *operation)
{
	struct fi_ioc input = {(void *)operation->input, operation->count};
	struct fi_ioc result = {operation->result, operation->count};
	const struct fi_msg_collective message = {&input,
						  NULL,
						  1,
						  operation->group,
						  operation->root,
						  operation->kind,
						  operation->datatype,
						  operation->reduction,
						  operation};

	return endpoint.ep->collective->msg(endpoint.ep, &message, &result, NULL, 1,
					    FI_INJECT_COMPLETE);
}

static void start(struct operation *operation)
{
	const ssize_t error = post(operation);

	if (error)
		give_up("a collective was refused: %s; check its buffers, or run with "
			"FI_LOG_LEVEL=warn",
			endpoint.strerror((int)-error));
	library_count(&library.ran);
}

/* Afterwards another thread may free the operation. */
static void end(struct operation *operation, int error)
{
	const handle request = operation->request;

	if (operation->unpack.count && !error)
		error = mpi.Unpack(operation->packed_result, operation->unpack.bytes, &(int){0},
				   operation->unpack.buffer, operation->unpack.count,
				   operation->unpack.type, mpi.self);
	if (operation->unpack.count && request)
		mpi.Type_free(&operation->unpack.type);
	free(operation->packed_input);
	free(operation->packed_result);
	operation->error = error;
	atomic_store_explicit(&operation->ended, true, memory_order_release);
	if (request) {
		mpi.Grequest_complete(request);
		operations_pending--;
	}
}

/* The provider has printed the member, the cause and the remedy. */
static OL_COLD void take_error(void)
{
	struct fi_cq_err_entry error = {0};

	if (fi_cq_readerr(endpoint.cq, &error, 0) != 1)
		return;
	if (!error.op_context)
		give_up("messages of a collective were lost, so the job ends");
	end(error.op_context, mpi.error_other);
}

void operations_poll(void)
{
	struct fi_cq_entry entries[ENTRIES_AT_ONCE];
	const ssize_t count = fi_cq_read(endpoint.cq, entries, ENTRIES_AT_ONCE);

	for (ssize_t i = 0; i < count; i++)
		end(entries[i].op_context, 0);
	if (ol_unlikely(count == -FI_EAVAIL))
		take_error();
}

/* Another rank may need this one's messages or windows before it can join the collective. */
int operation_run(struct operation *operation)
{
	start(operation);
	for (unsigned polls = 1; !atomic_load_explicit(&operation->ended, memory_order_acquire);
	     polls++) {
		if (polls % OWN_POLLS)
			operations_poll();
		else
			mpi.Request_get_status(idle_request, &(int){0}, mpi.no_status);
	}
	return operation->error;
}

static int query_request(void *state, void *status)
{
	const struct operation *operation = state;

	/* Any tag but MPI_ANY_TAG tells it from the empty status of an inactive request. */
	((int *)status)[mpi.status_source + 1] = 0;
	mpi.Status_set_elements(status, mpi.byte, 0);
	mpi.Status_set_cancelled(status, 0);
	return operation ? operation->error : 0;
}

static int free_request(void *state)
{
	free(state);
	return 0;
}

/* MPI does not let a collective be cancelled. */
static int cancel_request(void *state, int complete)
{
	return 0;
}

static void make_request(struct operation *operation, handle *request)
{
	if (mpi.Grequest_start(query_request, free_request, cancel_request, operation, request))
		give_up("--collectives cannot make a request");
}

void operation_start(const struct operation *operation, void *request)
{
	struct operation *copy = allocate(1, sizeof(*copy));

	*copy = *operation;
	/* The caller may free its datatype meanwhile. Unlike a duplicate, this one copies no
	 * attributes. */
	if (copy->unpack.count &&
	    (mpi.Type_contiguous(1, operation->unpack.type, &copy->unpack.type) ||
	     mpi.Type_commit(&copy->unpack.type)))
		give_up("--collectives cannot keep a datatype");
	make_request(copy, &copy->request);
	memcpy(request, &copy->request, mpi.handle_size);
	operations_pending++;
	start(copy);
}

void operations_open(void)
{
	make_request(NULL, &idle_request);
}

void operations_close(void)
{
	while (operations_pending)
		operations_poll();
	mpi.Grequest_complete(idle_request);
	mpi.Wait(&idle_request, mpi.no_status);
}

/*
 * osc/pt2pt answers MPI_Compare_and_swap with a blocking send, while it holds the window's
 * accumulate lock. Over btl/ofi that send waits in the progress loop, which may serve a second
 * swap, and that one waits for the lock for ever. So these answers are copied, and sent without
 * blocking.
 */
#include "mpi/openmpi/swap.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define VALUE_MAX 16 /* bytes of the widest integer type */

struct reply {
	struct reply *next;
	void *request;
	_Alignas(VALUE_MAX) char value[VALUE_MAX];
};

static struct pml_module *pml;
static pml_send_function *blocking_send;
static request_test_function *const *test_request;
static int (*type_extent)(void *type, ptrdiff_t *start, ptrdiff_t *extent);
static int (*unregister_progress)(int (*callback)(void));
/* osc/pt2pt's code lies between the start of its file and its data. */
static uintptr_t callers_start;
static uintptr_t callers_end;
static struct reply *replies;

static int free_sent_replies(void)
{
	/* A test runs the progress loop again, which must not meet these a second time. */
	struct reply *waiting = replies;

	replies = NULL;
	while (waiting) {
		struct reply *reply = waiting;
		int sent = 0;

		waiting = reply->next;
		(*test_request)(&reply->request, &sent, NULL);
		if (sent) {
			free(reply);
		} else {
			reply->next = replies;
			replies = reply;
		}
	}
	return 0;
}

static int send(const void *data, size_t count, void *type, int to, int tag, int mode,
		void *communicator)
{
	const uintptr_t caller = (uintptr_t)__builtin_return_address(0);
	struct reply *reply = NULL;
	ptrdiff_t start = 0;
	ptrdiff_t extent = 0;

	if (caller >= callers_start && caller < callers_end && count == 1 &&
	    mode == PML_SEND_STANDARD && !type_extent(type, &start, &extent) && !start &&
	    extent <= VALUE_MAX)
		reply = malloc(sizeof(*reply));
	if (!reply)
		return blocking_send(data, count, type, to, tag, mode, communicator);
	memcpy(reply->value, data, (size_t)extent);
	const int error =
		pml->isend(reply->value, count, type, to, tag, mode, communicator, &reply->request);

	if (error) {
		free(reply);
		return error;
	}
	reply->next = replies;
	replies = reply;
	return MCA_SUCCESS;
}

void buffer_swap_replies(const struct osc_component *pt2pt)
{
	int (*register_progress)(int (*callback)(void)) = open_mpi_symbol("opal_progress_register");
	Dl_info file;

	if (blocking_send)
		return;
	pml = open_mpi_symbol("mca_pml");
	/* The first member of that table. */
	test_request = open_mpi_symbol("ompi_request_functions");
	type_extent = open_mpi_symbol("PMPI_Type_get_true_extent");
	unregister_progress = open_mpi_symbol("opal_progress_unregister");
	if (!pml || !test_request || !type_extent || !register_progress || !unregister_progress ||
	    !dladdr(pt2pt, &file) || register_progress(free_sent_replies))
		return;
	callers_start = (uintptr_t)file.dli_fbase;
	callers_end = (uintptr_t)pt2pt;
	blocking_send = pml->send;
	pml->send = send;
}

void stop_buffering_swap_replies(void)
{
	if (!blocking_send)
		return;
	unregister_progress(free_sent_replies);
	pml->send = blocking_send;
	blocking_send = NULL;
}

/*
 * In MPI_Mrecv and MPI_Imrecv, mtl/ofi receives data with gaps into a buffer of its own, never
 * unpacks it, and reports success. So such a message is received as packed bytes, and unpacked
 * here.
 */
#include "mpi/openmpi/mrecv.h"

#include <stdlib.h>

#include "mpi/openmpi/mca.h"

#define COMBINER_NAMED 0
#define ERROR_NO_MEMORY (-2)
#define BATCH_BYTES (1 << 30) /* Open MPI unpacks less than 2 GiB in one call */

/* MPI_Status */
struct status {
	int source, tag, error, cancelled;
	size_t bytes;
};

static struct pml_module_5 original;
static void *packed_type;
static int (*type_size)(void *type, long long *size);
static int (*type_extent)(void *type, ptrdiff_t *start, ptrdiff_t *extent);
static int (*type_envelope)(void *type, int *integers, int *addresses, int *types, int *combiner);
static int (*get_status)(void *request, int *complete, struct status *status);
static int (*convert)(const void *from, int32_t from_count, void *from_type, void *to,
		      int32_t to_count, void *to_type);

struct shape {
	size_t size;
	ptrdiff_t extent;
};

static bool may_have_gaps(size_t count, void *type, struct shape *shape)
{
	long long size;
	int unused, combiner;

	type_size(type, &size);
	type_extent(type, &(ptrdiff_t){0}, &shape->extent);
	type_envelope(type, &unused, &unused, &unused, &combiner);
	shape->size = (size_t)size;
	return count && size && (combiner != COMBINER_NAMED || size != shape->extent);
}

static int unpack(const char *from, size_t bytes, char *to, void *type, struct shape shape)
{
	const size_t batch = shape.size < BATCH_BYTES ? BATCH_BYTES / shape.size : 1;
	int error = MCA_SUCCESS;

	for (size_t done = 0; done < bytes && !error; done += batch * shape.size) {
		const size_t length =
			bytes - done < batch * shape.size ? bytes - done : batch * shape.size;

		error = length > INT32_MAX
				? MCA_NOT_AVAILABLE
				: convert(from + done, (int32_t)length, packed_type,
					  to + (ptrdiff_t)(done / shape.size) * shape.extent,
					  (int32_t)((length - 1) / shape.size + 1), type);
	}
	return error;
}

/* The message has matched, so with an engine the wait for it needs nothing of its sender. */
static int imrecv(void *buffer, size_t count, void *type, void **message, void **request)
{
	struct status status = {0};
	struct shape shape;

	if (!may_have_gaps(count, type, &shape))
		return original.imrecv(buffer, count, type, message, request);
	const size_t room = count * shape.size;
	void *packed = malloc(room);
	int error = packed ? original.imrecv(packed, room, packed_type, message, request)
			   : ERROR_NO_MEMORY;

	for (int complete = 0; !error && !complete;)
		get_status(*request, &complete, &status);
	if (!error)
		error = unpack(packed, status.bytes < room ? status.bytes : room, buffer, type,
			       shape);
	free(packed);
	return error;
}

static int mrecv(void *buffer, size_t count, void *type, void **message, void *given_status)
{
	struct status *status = given_status ? given_status : &(struct status){0};
	struct shape shape;

	if (!may_have_gaps(count, type, &shape))
		return original.mrecv(buffer, count, type, message, given_status);
	const size_t room = count * shape.size;
	void *packed = malloc(room);
	int error = packed ? original.mrecv(packed, room, packed_type, message, status)
			   : ERROR_NO_MEMORY;

	if (!error)
		error = unpack(packed, status->bytes, buffer, type, shape);
	free(packed);
	return error;
}

void mend_matched_receives(void)
{
	struct pml_module_5 *pml = open_mpi_symbol("mca_pml");

	packed_type = open_mpi_symbol("ompi_mpi_packed");
	type_size = open_mpi_symbol("PMPI_Type_size_x");
	type_extent = open_mpi_symbol("PMPI_Type_get_extent");
	type_envelope = open_mpi_symbol("PMPI_Type_get_envelope");
	get_status = open_mpi_symbol("PMPI_Request_get_status");
	convert = open_mpi_symbol("ompi_datatype_sndrcv");
	if (!pml || !convert || pml->mrecv == mrecv)
		return;
	original = *pml;
	pml->imrecv = imrecv;
	pml->mrecv = mrecv;
}

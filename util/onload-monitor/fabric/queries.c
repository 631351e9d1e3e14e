#include "util/onload-monitor/fabric/queries.h"

#include <stdlib.h>
#include <string.h>

#include "util/onload-monitor/support.h"

/* The kernel reports each timeout. This is for a device that reports nothing at all. */
#define SILENCE_MS (5 * QUERY_TIMEOUT_MS * (QUERY_RETRIES + 1))

/* Agents could send a query round in a circle. */
#define REDIRECTIONS_MAX 3

/* A place in the window. */
struct flight {
	bool busy;
	int index;
	uint32_t id; /* of the transaction */
	unsigned redirections;
	struct query query;
};

struct run {
	const struct management *management;
	struct ibmad_port *port; /* of the batch's class */
	const struct batch *batch;
	void *packet;
	struct flight *flights;
	int busy_count;
};

static bool send_query(struct run *run, struct flight *flight)
{
	/* Never reused soon, so that a late answer means nothing to a later query. */
	static uint32_t next_id;
	struct query *query = &flight->query;
	const bool performance = query->management_class == IB_PERFORMANCE_CLASS;

	flight->id = next_id++;
	ib_rpc_t call = {
		.mgtclass = query->management_class,
		.method = IB_MAD_METHOD_GET,
		.attr = {query->attribute, query->modifier},
		.mkey = performance ? 0 : run->management->m_key,
		.dataoffs = IB_PC_DATA_OFFS,
		.datasz = performance ? IB_PC_DATA_SZ : IB_SMP_DATA_SIZE,
		/* The kernel replaces the upper half, which is here only so that this is not 0. */
		.trid = UINT64_C(1) << 32 | flight->id,
	};
	run->port = performance ? run->management->gsi.open : run->management->smi.open;
	memset(run->packet, 0, umad_size() + IB_MAD_SIZE);
	const int length =
		mad_build_pkt(run->packet, &call, &query->destination, NULL, query->data);
	return length >= 0 &&
	       umad_send(mad_rpc_portid(run->port), mad_rpc_class_agent(run->port, call.mgtclass),
			 run->packet, length, QUERY_TIMEOUT_MS, QUERY_RETRIES) >= 0;
}

static void finish(struct run *run, struct flight *flight, bool answered, uint8_t *data)
{
	flight->busy = false;
	run->busy_count--;
	run->batch->finish(run->batch->context, flight->index, answered, data);
}

static void start(struct run *run, int index)
{
	struct flight *flight = run->flights;

	while (flight->busy)
		flight++;
	*flight = (struct flight){.index = index};
	if (!run->batch->prepare(run->batch->context, index, &flight->query))
		return;
	if (flight->query.management_class == IB_PERFORMANCE_CLASS) {
		flight->query.destination.qp = 1;
		flight->query.destination.qkey = IB_DEFAULT_QP1_QKEY;
	}
	flight->busy = true;
	run->busy_count++;
	if (!send_query(run, flight))
		finish(run, flight, false, NULL);
}

/* `info` is a ClassPortInfo. Without a LID it names only a GID, which would need a path record. */
static bool redirect(struct run *run, struct flight *flight, uint8_t *info)
{
	ib_portid_t *destination = &flight->query.destination;

	if (flight->query.management_class != IB_PERFORMANCE_CLASS ||
	    flight->redirections++ == REDIRECTIONS_MAX)
		return false;
	destination->lid = (int)mad_get_field(info, 0, IB_CPI_REDIRECT_LID_F);
	destination->qp = mad_get_field(info, 0, IB_CPI_REDIRECT_QP_F);
	destination->qkey = mad_get_field(info, 0, IB_CPI_REDIRECT_QKEY_F);
	destination->sl = (uint8_t)mad_get_field(info, 0, IB_CPI_REDIRECT_SL_F);
	return destination->lid && send_query(run, flight);
}

static void take_answer(struct run *run, struct flight *flight, uint8_t *mad)
{
	const bool answered = !umad_status(run->packet);
	/* This field is the status without the direction bit of a directed route. */
	const unsigned status = mad_get_field(mad, 0, IB_DRSMP_STATUS_F);
	uint8_t *data = mad + IB_PC_DATA_OFFS;

	if (!answered || status != IB_MAD_STS_REDIRECT || !redirect(run, flight, data))
		finish(run, flight, answered, answered && !status ? data : NULL);
}

static void receive(struct run *run)
{
	int length = IB_MAD_SIZE;
	const bool silent =
		umad_recv(mad_rpc_portid(run->port), run->packet, &length, SILENCE_MS) < 0;
	uint8_t *mad = umad_get_mad(run->packet);

	for (int i = 0; i < run->batch->window; i++) {
		struct flight *flight = &run->flights[i];

		if (flight->busy && silent) {
			finish(run, flight, false, NULL);
		} else if (flight->busy &&
			   flight->id == (uint32_t)mad_get_field64(mad, 0, IB_MAD_TRID_F)) {
			take_answer(run, flight, mad);
			return;
		}
	}
}

void queries_run(const struct management *management, const struct batch *batch)
{
	struct run run = {
		.management = management,
		.batch = batch,
		.packet = allocate(1, umad_size() + IB_MAD_SIZE),
		.flights = allocate((size_t)batch->window, sizeof(struct flight)),
	};

	for (int next = 0; next < batch->count || run.busy_count;) {
		if (next < batch->count && run.busy_count < batch->window)
			start(&run, next++);
		else
			receive(&run);
	}
	free(run.flights);
	free(run.packet);
}

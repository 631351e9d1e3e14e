#include "util/onload-monitor/fabric/queries.h"

#include <infiniband/umad.h>
#include <stdlib.h>
#include <string.h>

#include "util/onload-monitor/support.h"

/* The kernel reports each timeout. This is for a device that reports nothing at all. */
#define SILENCE_MS (5 * QUERY_TIMEOUT_MS * (QUERY_RETRIES + 1))

struct run {
	struct ibmad_port *port;
	const struct batch *batch;
	void *packet;
	uint32_t first_id; /* the transaction ID of index 0 */
	bool *in_flight;
	int in_flight_count;
};

static bool send_query(struct run *run, int index, struct query *query)
{
	const bool performance = query->management_class == IB_PERFORMANCE_CLASS;
	ib_rpc_t call = {
		.mgtclass = query->management_class,
		.method = IB_MAD_METHOD_GET,
		.attr = {query->attribute, query->modifier},
		.dataoffs = IB_PC_DATA_OFFS,
		.datasz = performance ? IB_PC_DATA_SZ : IB_SMP_DATA_SIZE,
		/* The kernel replaces the upper half, which is here only so that this is not 0. */
		.trid = UINT64_C(1) << 32 | (uint32_t)(run->first_id + (uint32_t)index),
	};

	if (performance) {
		query->destination.qp = 1;
		query->destination.qkey = IB_DEFAULT_QP1_QKEY;
	}
	memset(run->packet, 0, umad_size() + IB_MAD_SIZE);
	const int length =
		mad_build_pkt(run->packet, &call, &query->destination, NULL, query->data);
	return length >= 0 &&
	       umad_send(mad_rpc_portid(run->port), mad_rpc_class_agent(run->port, call.mgtclass),
			 run->packet, length, QUERY_TIMEOUT_MS, QUERY_RETRIES) >= 0;
}

static void finish(struct run *run, int index, bool answered, uint8_t *data)
{
	run->in_flight[index] = false;
	run->in_flight_count--;
	run->batch->finish(run->batch->context, index, answered, data);
}

static void start(struct run *run, int index)
{
	struct query query = {0};

	if (!run->batch->prepare(run->batch->context, index, &query))
		return;
	run->in_flight[index] = true;
	run->in_flight_count++;
	if (!send_query(run, index, &query))
		finish(run, index, false, NULL);
}

static void receive(struct run *run)
{
	int length = IB_MAD_SIZE;

	if (umad_recv(mad_rpc_portid(run->port), run->packet, &length, SILENCE_MS) < 0) {
		for (int i = 0; i < run->batch->count; i++)
			if (run->in_flight[i])
				finish(run, i, false, NULL);
		return;
	}
	uint8_t *mad = umad_get_mad(run->packet);
	const uint32_t index = (uint32_t)mad_get_field64(mad, 0, IB_MAD_TRID_F) - run->first_id;
	if (index >= (uint32_t)run->batch->count || !run->in_flight[index])
		return;
	const bool answered = !umad_status(run->packet);
	/* This field is the status without the direction bit of a directed route. */
	const bool accepted = answered && !mad_get_field(mad, 0, IB_DRSMP_STATUS_F);
	finish(run, (int)index, answered, accepted ? mad + IB_PC_DATA_OFFS : NULL);
}

void queries_run(struct ibmad_port *port, const struct batch *batch)
{
	/* Never reused soon, so that a late answer to one batch means nothing to the next. */
	static uint32_t next_id;
	struct run run = {
		.port = port,
		.batch = batch,
		.packet = allocate(1, umad_size() + IB_MAD_SIZE),
		.first_id = next_id,
		.in_flight = allocate((size_t)batch->count, sizeof(bool)),
	};

	next_id += (uint32_t)batch->count;
	for (int next = 0; next < batch->count || run.in_flight_count;) {
		if (next < batch->count && run.in_flight_count < batch->window)
			start(&run, next++);
		else
			receive(&run);
	}
	free(run.in_flight);
	free(run.packet);
}

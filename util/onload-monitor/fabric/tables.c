#include "util/onload-monitor/fabric/tables.h"

#include <stdlib.h>
#include <string.h>

#include "util/onload-monitor/fabric/queries.h"

#define LIDS_PER_BLOCK 64

struct table {
	const ibnd_node_t *found; /* NULL: there is no table to read, or that has failed */
	struct forwarding forwarding;
};

/* Query i asks for block i / nodes of node i % nodes, which spreads the load over the switches. */
struct table_reading {
	struct table *tables;
	int nodes;
};

static bool prepare_block(void *context, int index, struct query *query)
{
	const struct table_reading *reading = context;
	const struct table *table = &reading->tables[index % reading->nodes];
	const unsigned block = (unsigned)(index / reading->nodes);

	if (!table->found || block * LIDS_PER_BLOCK >= table->forwarding.size)
		return false;
	query->management_class = IB_SMI_DIRECT_CLASS;
	query->destination = table->found->path_portid;
	query->attribute = IB_ATTR_LINEARFORWTBL;
	query->modifier = block;
	return true;
}

static void finish_block(void *context, int index, bool answered, uint8_t *data)
{
	const struct table_reading *reading = context;
	struct table *table = &reading->tables[index % reading->nodes];
	const size_t first = (size_t)(index / reading->nodes) * LIDS_PER_BLOCK;

	if (data)
		memcpy(table->forwarding.ports + first, data,
		       ol_min(LIDS_PER_BLOCK, table->forwarding.size - first));
	else
		table->found = NULL;
}

static bool leads_to(const struct forwarding *table, uint8_t port)
{
	return table->size && memchr(table->ports, port, table->size);
}

/*
 * Whether the last discovery saw a cable that its tables used, and that has gone since. Usually the
 * subnet manager has gone around it by now.
 */
static bool has_new_cut(const struct fabric *fabric)
{
	for (int i = 0; i < fabric->port_count; i++) {
		const struct port *port = &fabric->ports[i];

		if (port->state == PORT_DOWN &&
		    port->cabled_at >= fabric->routes_read_at[ROUTES_NOW] &&
		    leads_to(&fabric->nodes[port->node].forwarding[ROUTES_NOW], port->number))
			return true;
	}
	return false;
}

static bool same_table(const struct forwarding *a, const struct forwarding *b)
{
	return a->size == b->size && (!a->size || !memcmp(a->ports, b->ports, a->size));
}

static bool any_table_differs(const struct fabric *fabric, const struct table *tables)
{
	for (int i = 0; i < fabric->node_count; i++)
		if (tables[i].found &&
		    !same_table(&tables[i].forwarding, &fabric->nodes[i].forwarding[ROUTES_NOW]))
			return true;
	return false;
}

static void install_tables(struct fabric *fabric, const struct table *tables, double time)
{
	/*
	 * The last tables become the earlier ones at a cut, and also when they change without one:
	 * they are read after the cables, so they may go around a cut that the next discovery sees.
	 */
	const bool keep = has_new_cut(fabric) || any_table_differs(fabric, tables);

	for (int i = 0; i < fabric->node_count; i++) {
		struct forwarding *now = &fabric->nodes[i].forwarding[ROUTES_NOW];
		struct forwarding *before = &fabric->nodes[i].forwarding[ROUTES_BEFORE];

		if (keep) {
			free(before->ports);
			*before =
				(struct forwarding){duplicate(now->ports, now->size, 1), now->size};
		}
		free(tables[i].found ? now->ports : tables[i].forwarding.ports);
		if (tables[i].found)
			*now = tables[i].forwarding;
	}
	if (keep)
		fabric->routes_read_at[ROUTES_BEFORE] = fabric->routes_read_at[ROUTES_NOW];
	fabric->routes_read_at[ROUTES_NOW] = time;
}

void tables_read(struct fabric *fabric, ibnd_fabric_t *found, const struct management *management,
		 double time)
{
	struct table_reading reading = {allocate((size_t)fabric->node_count, sizeof(struct table)),
					fabric->node_count};
	unsigned largest = 0;

	for (int i = 0; i < fabric->node_count; i++) {
		ibnd_node_t *node = ibnd_find_node_guid(found, fabric->nodes[i].guid);

		if (!node || node->type != IB_NODE_SWITCH)
			continue;
		const unsigned size = ol_min(
			mad_get_field(node->switchinfo, 0, IB_SW_LINEAR_FDB_TOP_F) + 1, LID_LIMIT);
		reading.tables[i] = (struct table){node, {allocate(size, 1), size}};
		largest = ol_max(largest, size);
	}
	queries_run(management,
		    &(struct batch){
			    .count = fabric->node_count * (int)(largest / LIDS_PER_BLOCK + 1),
			    .window = MANAGEMENT_WINDOW,
			    .context = &reading,
			    .prepare = prepare_block,
			    .finish = finish_block,
		    });
	install_tables(fabric, reading.tables, time);
	free(reading.tables);
}

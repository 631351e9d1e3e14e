/* A 2D stencil on a 2D grid of ranks, with its halos moved in each of three ways. */
#include "grid.h"

enum side {
	NORTH,
	SOUTH,
	WEST,
	EAST,
	SIDES,
};

/* Edges are packed, so that each is one contiguous transfer. */
struct halos {
	enum method method;
	MPI_Win window;
	int length;
	int neighbours[SIDES];
	double *outgoing; /* an edge for each side */
	double *incoming; /* two such sets: a neighbour may be one step ahead */
};

static int opposite(int side)
{
	return side ^ 1;
}

/* The cell at position `i` along a side: in the halo at depth 0, the block's own at depth 1. */
static size_t border(const struct block *block, int side, int depth, int i)
{
	int across = side == NORTH || side == WEST ? depth : block->rows + 1 - depth;

	return side <= SOUTH ? cell(block, across, i + 1) : cell(block, i + 1, across);
}

static void move_edges(const struct halos *halos, int set)
{
	int length = halos->length;
	MPI_Request requests[2 * SIDES];

	if (halos->method != SEND) {
		for (int side = 0; side < SIDES; side++)
			MPI_Put(halos->outgoing + side * length, length, MPI_DOUBLE,
				halos->neighbours[side], (set + opposite(side)) * length, length,
				MPI_DOUBLE, halos->window);
		synchronise(halos->method, halos->window);
		return;
	}
	for (int side = 0; side < SIDES; side++) {
		MPI_Irecv(halos->incoming + (set + side) * length, length, MPI_DOUBLE,
			  halos->neighbours[side], side, MPI_COMM_WORLD, &requests[side]);
		MPI_Isend(halos->outgoing + side * length, length, MPI_DOUBLE,
			  halos->neighbours[side], opposite(side), MPI_COMM_WORLD,
			  &requests[SIDES + side]);
	}
	MPI_Waitall(2 * SIDES, requests, MPI_STATUSES_IGNORE);
}

static void exchange(const struct halos *halos, const struct block *block, double *cells, int step)
{
	double *old = generation(block, cells, step);
	int length = halos->length;
	int set = step % 2 * SIDES;

	for (int side = 0; side < SIDES; side++)
		for (int i = 0; i < length; i++)
			halos->outgoing[side * length + i] = old[border(block, side, 1, i)];
	move_edges(halos, set);
	for (int side = 0; side < SIDES; side++)
		for (int i = 0; i < length; i++)
			old[border(block, side, 0, i)] = halos->incoming[(set + side) * length + i];
}

int main(int argc, char **argv)
{
	struct job job = start_job(argc, argv, "stencil send|fence|flush [BLOCK WIDTH [STEPS]]");
	struct halos halos = {.method = method_argument(&job)};
	int length = number_argument(&job, 2, 256, 1 << 14);
	int steps = number_argument(&job, 3, 1000, 1 << 30);
	int shape[2] = {0, 0};

	MPI_Dims_create(job.ranks, 2, shape);
	int row = job.rank / shape[1];
	int column = job.rank % shape[1];
	const struct block block = {length, length, row * length, column * length};
	double *cells = make_generations(&block);

	halos.neighbours[NORTH] = row > 0 ? job.rank - shape[1] : MPI_PROC_NULL;
	halos.neighbours[SOUTH] = row < shape[0] - 1 ? job.rank + shape[1] : MPI_PROC_NULL;
	halos.neighbours[WEST] = column > 0 ? job.rank - 1 : MPI_PROC_NULL;
	halos.neighbours[EAST] = column < shape[1] - 1 ? job.rank + 1 : MPI_PROC_NULL;
	halos.length = length;
	halos.outgoing = zeroed(SIDES * length, sizeof(double));
	halos.incoming = zeroed(2 * SIDES * length, sizeof(double));
	halos.window = expose(halos.method, halos.incoming, 2 * SIDES * length, sizeof(double));
	synchronise(halos.method, halos.window);

	MPI_Barrier(MPI_COMM_WORLD);
	double began = MPI_Wtime();
	for (int step = 0; step < steps; step++) {
		exchange(&halos, &block, cells, step);
		relax_rows(&block, cells, step, 1, length);
	}
	double seconds = MPI_Wtime() - began;

	withdraw(halos.method, halos.window);
	bool right = matches_serial(&block, cells, shape[0] * length, shape[1] * length, steps);
	free(halos.outgoing);
	free(halos.incoming);
	free(cells);
	return end_job(&job, "stencil", seconds, right);
}

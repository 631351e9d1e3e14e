/*
 * A halo exchange that overlaps: each rank posts its edge rows, relaxes its interior with no MPI
 * call, and only then waits. The time spent waiting is what the provider did not hide; compare
 * FI_ONLOAD_PROGRESS=onload with caller.
 */
#include "grid.h"

/* Returns the seconds spent waiting. */
static double relax_once(const struct job *job, const struct block *block, double *cells, int step)
{
	int above = job->rank > 0 ? job->rank - 1 : MPI_PROC_NULL;
	int below = job->rank < job->ranks - 1 ? job->rank + 1 : MPI_PROC_NULL;
	double *old = generation(block, cells, step);
	int columns = block->columns;
	int last = block->rows;
	MPI_Request requests[4];

	MPI_Irecv(old + cell(block, 0, 1), columns, MPI_DOUBLE, above, 0, MPI_COMM_WORLD,
		  &requests[0]);
	MPI_Irecv(old + cell(block, last + 1, 1), columns, MPI_DOUBLE, below, 0, MPI_COMM_WORLD,
		  &requests[1]);
	MPI_Isend(old + cell(block, 1, 1), columns, MPI_DOUBLE, above, 0, MPI_COMM_WORLD,
		  &requests[2]);
	MPI_Isend(old + cell(block, last, 1), columns, MPI_DOUBLE, below, 0, MPI_COMM_WORLD,
		  &requests[3]);

	relax_rows(block, cells, step, 2, last - 1);

	double began = MPI_Wtime();
	MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
	double waited = MPI_Wtime() - began;

	relax_rows(block, cells, step, 1, 1);
	relax_rows(block, cells, step, last, last);
	return waited;
}

int main(int argc, char **argv)
{
	struct job job = start_job(argc, argv, "jacobi [COLUMNS [ROWS OF EACH RANK [STEPS]]]");
	struct block block = {
		.columns = number_argument(&job, 1, 1 << 17, 1 << 27),
		.rows = number_argument(&job, 2, 8, 1 << 14),
	};
	int steps = number_argument(&job, 3, 200, 1 << 30);
	double waited = 0;

	block.top = job.rank * block.rows;
	double *cells = make_generations(&block);

	MPI_Barrier(MPI_COMM_WORLD);
	double began = MPI_Wtime();
	for (int step = 0; step < steps; step++)
		waited += relax_once(&job, &block, cells, step);
	double seconds = MPI_Wtime() - began;

	printf("rank %d waited %.6f s for %d halos of %zu bytes\n", job.rank, waited, steps,
	       block.columns * sizeof(double));
	/* A rank that started the serial run early would take a core from one still being timed. */
	MPI_Barrier(MPI_COMM_WORLD);
	bool right = matches_serial(&block, cells, job.ranks * block.rows, block.columns, steps);
	free(cells);
	return end_job(&job, "jacobi", seconds, right);
}

/*
 * Pipelined conjugate gradients (Ghysels and Vanroose, 2014): each step starts its one reduction,
 * multiplies by the matrix, and only then waits. The time spent waiting is what did not overlap;
 * compare `onload-run --collectives` with plain `onload-run`.
 *
 * The matrix is tridiagonal, with 4 between two -1. The right side is made from a known solution.
 */
#include <math.h>

#include "example.h"

#define TOLERANCE 1e-9
#define STEPS_MAX 200

/* The method's own names. Each has a rank's rows from index 1, between two neighbours' values. */
struct vectors {
	double *x, *r, *w, *q, *z, *s, *p;
};

static double solution(const struct job *job, int rows, int row)
{
	return sin(0.37 * ((double)job->rank * rows + row));
}

static void exchange_edges(const struct job *job, int rows, double *vector)
{
	const int above = job->rank > 0 ? job->rank - 1 : MPI_PROC_NULL;
	const int below = job->rank < job->ranks - 1 ? job->rank + 1 : MPI_PROC_NULL;

	MPI_Sendrecv(&vector[1], 1, MPI_DOUBLE, above, 0, &vector[rows + 1], 1, MPI_DOUBLE, below,
		     0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Sendrecv(&vector[rows], 1, MPI_DOUBLE, below, 0, &vector[0], 1, MPI_DOUBLE, above, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void multiply(int rows, const double *vector, double *product)
{
	for (int i = 1; i <= rows; i++)
		product[i] = 4 * vector[i] - vector[i - 1] - vector[i + 1];
}

/* Sets `dots` to r.r and w.r, and q to the matrix times w. Returns the seconds spent waiting. */
static double reduce_and_multiply(const struct job *job, int rows, const struct vectors *v,
				  double dots[2])
{
	MPI_Request request;

	dots[0] = dots[1] = 0;
	for (int i = 1; i <= rows; i++) {
		dots[0] += v->r[i] * v->r[i];
		dots[1] += v->w[i] * v->r[i];
	}
	exchange_edges(job, rows, v->w);
	MPI_Iallreduce(MPI_IN_PLACE, dots, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
	multiply(rows, v->w, v->q);
	const double began = MPI_Wtime();

	MPI_Wait(&request, MPI_STATUS_IGNORE);
	return MPI_Wtime() - began;
}

static void update(int rows, const struct vectors *v, double alpha, double beta)
{
	for (int i = 1; i <= rows; i++) {
		v->z[i] = v->q[i] + beta * v->z[i];
		v->s[i] = v->w[i] + beta * v->s[i];
		v->p[i] = v->r[i] + beta * v->p[i];
		v->x[i] += alpha * v->p[i];
		v->r[i] -= alpha * v->s[i];
		v->w[i] -= alpha * v->z[i];
	}
}

static void solve(const struct job *job, int rows, const struct vectors *v)
{
	double waited = 0, alpha = 1, first = 0, last = 0;
	int step = 0;

	exchange_edges(job, rows, v->r);
	multiply(rows, v->r, v->w);
	for (; step < STEPS_MAX; step++) {
		double dots[2];

		waited += reduce_and_multiply(job, rows, v, dots);
		first = step ? first : dots[0];
		if (dots[0] <= TOLERANCE * TOLERANCE * first)
			break;
		const double beta = step ? dots[0] / last : 0;

		alpha = dots[0] / (dots[1] - beta * dots[0] / alpha);
		last = dots[0];
		update(rows, v, alpha, beta);
	}
	printf("rank %d waited %.6f s for %d reductions\n", job->rank, waited, step + 1);
}

int main(int argc, char **argv)
{
	const struct job job = start_job(argc, argv, "cg [ROWS OF EACH RANK]");
	const int rows = number_argument(&job, 1, 1 << 22, 1 << 27);
	const size_t length = (size_t)rows + 2;
	double *all = zeroed(7 * length, sizeof(double));
	const struct vectors v = {all,
				  all + length,
				  all + 2 * length,
				  all + 3 * length,
				  all + 4 * length,
				  all + 5 * length,
				  all + 6 * length};
	bool right = true;

	for (int i = 1; i <= rows; i++)
		v.q[i] = solution(&job, rows, i);
	exchange_edges(&job, rows, v.q);
	multiply(rows, v.q, v.r);
	MPI_Barrier(MPI_COMM_WORLD);
	const double began = MPI_Wtime();

	solve(&job, rows, &v);
	const double seconds = MPI_Wtime() - began;

	for (int i = 1; i <= rows; i++)
		right &= fabs(v.x[i] - solution(&job, rows, i)) < 1e-5;
	free(all);
	return end_job(&job, "cg", seconds, right);
}

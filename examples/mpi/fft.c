/*
 * A 3D Fourier transform of a cube cut into slabs. A rank transforms each of its z planes and
 * sends the pieces on at once, so the transpose overlaps the next plane; then it transforms along
 * z for its share of y.
 */
#include <complex.h>
#include <math.h>

#include "example.h"

struct cube {
	enum method method;
	MPI_Win window;
	int width;
	int share;		    /* planes of one rank */
	double complex *roots;	    /* of unity */
	double complex *planes;	    /* [own z][y][x] */
	double complex *transposed; /* [z][own y][x] */
	MPI_Request *requests;
};

static double complex input(int z, int y, int x)
{
	return (31 * x + 17 * y + 7 * z) % 23 + I * ((x * y + 3 * z) % 11);
}

/* In place, by radix-2 decimation in time. */
static void transform_line(const struct cube *cube, double complex *line, size_t stride)
{
	int width = cube->width;

	for (int i = 1, reversed = 0; i < width; i++) {
		for (int bit = width / 2; !((reversed ^= bit) & bit);)
			bit /= 2;
		if (i < reversed) {
			double complex swapped = line[i * stride];

			line[i * stride] = line[reversed * stride];
			line[reversed * stride] = swapped;
		}
	}
	for (int half = 1; half < width; half *= 2) {
		int turn = width / (2 * half);

		for (int start = 0; start < width; start += 2 * half) {
			for (int i = 0; i < half; i++) {
				double complex *even = &line[(start + i) * stride];
				double complex odd = even[half * stride] * cube->roots[i * turn];

				even[half * stride] = *even - odd;
				*even += odd;
			}
		}
	}
}

/* The same by the definition, to check against. */
static void transform_line_slowly(const struct cube *cube, double complex *line, size_t stride)
{
	double complex *sums = zeroed(cube->width, sizeof(*sums));

	for (int k = 0; k < cube->width; k++)
		for (int i = 0; i < cube->width; i++)
			sums[k] += line[i * stride] * cube->roots[i * k & (cube->width - 1)];
	for (int k = 0; k < cube->width; k++)
		line[k * stride] = sums[k];
	free(sums);
}

typedef void line_transform(const struct cube *cube, double complex *line, size_t stride);

static void make_plane(const struct cube *cube, int z, double complex *plane, line_transform *apply)
{
	int width = cube->width;

	for (int y = 0; y < width; y++) {
		for (int x = 0; x < width; x++)
			plane[y * width + x] = input(z, y, x);
		apply(cube, plane + y * width, 1);
	}
	for (int x = 0; x < width; x++)
		apply(cube, plane + x, width);
}

static void transform(const struct job *job, const struct cube *cube)
{
	int piece = cube->share * cube->width;
	int requests = 0;

	/* Nobody may write to a rank that is still using the last result. */
	synchronise(cube->method, cube->window);
	for (int z = 0; cube->method == SEND && z < cube->width; z++)
		MPI_Irecv(cube->transposed + z * piece, 2 * piece, MPI_DOUBLE, z / cube->share, z,
			  MPI_COMM_WORLD, &cube->requests[requests++]);
	for (int own = 0; own < cube->share; own++) {
		double complex *plane = cube->planes + own * cube->width * cube->width;
		int z = job->rank * cube->share + own;

		make_plane(cube, z, plane, transform_line);
		for (int turn = 1; turn <= job->ranks; turn++) {
			int to = (job->rank + turn) % job->ranks;

			if (cube->method == SEND)
				MPI_Isend(plane + to * piece, 2 * piece, MPI_DOUBLE, to, z,
					  MPI_COMM_WORLD, &cube->requests[requests++]);
			else
				MPI_Put(plane + to * piece, 2 * piece, MPI_DOUBLE, to, z * piece,
					2 * piece, MPI_DOUBLE, cube->window);
		}
	}
	MPI_Waitall(requests, cube->requests, MPI_STATUSES_IGNORE);
	synchronise(cube->method, cube->window);
	for (int i = 0; i < piece; i++)
		transform_line(cube, cube->transposed + i, piece);
}

static bool matches_serial(const struct job *job, const struct cube *cube)
{
	int area = cube->width * cube->width;
	int piece = cube->share * cube->width;
	double complex *whole = zeroed((size_t)area * cube->width, sizeof(*whole));
	double tolerance = 1e-11 * area * cube->width;
	bool close = true;

	for (int z = 0; z < cube->width; z++)
		make_plane(cube, z, whole + z * area, transform_line_slowly);
	for (int i = 0; i < piece; i++) {
		double complex *line = whole + job->rank * piece + i;

		transform_line_slowly(cube, line, area);
		for (int z = 0; z < cube->width; z++)
			close &= cabs(line[z * area] - cube->transposed[z * piece + i]) < tolerance;
	}
	free(whole);
	return close;
}

int main(int argc, char **argv)
{
	struct job job = start_job(argc, argv, "fft send|fence|flush [WIDTH [REPEATS]]");
	struct cube cube = {.method = method_argument(&job)};
	int width = number_argument(&job, 2, 64, 1024);
	int repeats = number_argument(&job, 3, 20, 1 << 30);

	if (width & (width - 1) || width % job.ranks)
		refuse(&job, "The width must be a power of two, and a multiple of the ranks.");
	cube.width = width;
	cube.share = width / job.ranks;
	size_t points = (size_t)cube.share * width * width;
	cube.roots = zeroed(width, sizeof(double complex));
	for (int k = 0; k < width; k++)
		cube.roots[k] = cexp(-2 * acos(-1) * I * k / width);
	cube.planes = zeroed(points, sizeof(double complex));
	cube.transposed = zeroed(points, sizeof(double complex));
	cube.requests = zeroed(2 * width, sizeof(MPI_Request));
	cube.window = expose(cube.method, cube.transposed, points, sizeof(double complex));

	MPI_Barrier(MPI_COMM_WORLD);
	double began = MPI_Wtime();
	for (int repeat = 0; repeat < repeats; repeat++)
		transform(&job, &cube);
	double seconds = MPI_Wtime() - began;

	withdraw(cube.method, cube.window);
	bool right = matches_serial(&job, &cube);
	free(cube.roots);
	free(cube.planes);
	free(cube.transposed);
	free(cube.requests);
	return end_job(&job, "fft", seconds, right);
}

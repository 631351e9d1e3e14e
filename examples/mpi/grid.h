/* The five-point Jacobi relaxation that jacobi.c and stencil.c distribute. */
#ifndef EXAMPLES_MPI_GRID_H
#define EXAMPLES_MPI_GRID_H

#include "example.h"

/* A block of the whole grid, with a ring of halo cells: its own are rows and columns from 1. */
struct block {
	int rows;
	int columns;
	int top; /* rows of the whole grid above it, and columns to its left */
	int left;
};

static inline size_t cell(const struct block *block, int row, int column)
{
	return (size_t)row * (block->columns + 2) + column;
}

static inline size_t cells_of(const struct block *block)
{
	return cell(block, block->rows + 2, 0);
}

/* Two generations, one after the other. Cells beyond the whole grid's edge stay zero. */
static inline double *make_generations(const struct block *block)
{
	double *cells = zeroed(2 * cells_of(block), sizeof(double));

	for (int row = 1; row <= block->rows; row++)
		for (int column = 1; column <= block->columns; column++)
			cells[cell(block, row, column)] =
				(31L * (block->top + row) + 17L * (block->left + column)) % 101;
	return cells;
}

static inline double *generation(const struct block *block, double *cells, int step)
{
	return cells + step % 2 * cells_of(block);
}

static inline void relax_rows(const struct block *block, double *cells, int step, int first,
			      int last)
{
	const double *restrict old = generation(block, cells, step);
	double *restrict new = generation(block, cells, step + 1);
	size_t width = cell(block, 1, 0);

	for (int row = first; row <= last; row++)
		for (size_t at = cell(block, row, 1); at <= cell(block, row, block->columns); at++)
			new[at] =
				(old[at - width] + old[at + width] + old[at - 1] + old[at + 1]) / 4;
}

/* Relaxes the whole grid alone. The arithmetic is the same, so the results must be equal. */
static inline bool matches_serial(const struct block *block, double *cells, int rows, int columns,
				  int steps)
{
	const struct block whole = {.rows = rows, .columns = columns};
	double *serial = make_generations(&whole);
	bool equal = true;

	for (int step = 0; step < steps; step++)
		relax_rows(&whole, serial, step, 1, rows);
	const double *expected = generation(&whole, serial, steps);
	const double *found = generation(block, cells, steps);
	for (int row = 1; row <= block->rows; row++)
		for (int column = 1; column <= block->columns; column++)
			equal &= found[cell(block, row, column)] ==
				 expected[cell(&whole, block->top + row, block->left + column)];
	free(serial);
	return equal;
}

#endif

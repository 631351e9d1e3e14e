/*
 * Long messages of pairs: a byte, and the widest predefined type. Most of their pieces end inside
 * an element. Each rank receives with gaps, from a sender with gaps and from one without.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum {
	COUNT = 20000,
	WIDE = 2 * sizeof(long double)
};

static char out[COUNT * 2 * WIDE], in[COUNT * 2 * WIDE];

static MPI_Datatype pair_with_value_at(int offset)
{
	MPI_Datatype members, pair;

	MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offset},
			       (MPI_Datatype[]){MPI_BYTE, MPI_C_LONG_DOUBLE_COMPLEX}, &members);
	MPI_Type_create_resized(members, 0, offset + WIDE, &pair);
	MPI_Type_commit(&pair);
	MPI_Type_free(&members);
	return pair;
}

/* Returns how many values are wrong. */
static int exchange(int rank, int offset)
{
	MPI_Datatype sent = pair_with_value_at(offset), received = pair_with_value_at(WIDE);
	int wrong = 0;

	memset(in, 0, sizeof(in));
	for (int i = 0; i < COUNT; i++)
		memcpy(out + i * (offset + WIDE) + offset, (long double[]){i, rank}, WIDE);
	MPI_Sendrecv(out, COUNT, sent, !rank, 0, in, COUNT, received, !rank, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; i < COUNT; i++) {
		long double value[2];

		memcpy(value, in + (2 * i + 1) * WIDE, WIDE);
		wrong += value[0] != i || value[1] != !rank;
	}
	MPI_Type_free(&sent);
	MPI_Type_free(&received);
	return wrong;
}

int main(void)
{
	int rank;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	const int wrong = exchange(rank, WIDE) + exchange(rank, 1);

	printf("%d wrong\n", wrong);
	MPI_Finalize();
	return wrong != 0;
}

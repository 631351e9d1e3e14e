#include "mpi/collectives/datatype.h"

#define BIT(op) (1U << ABI_##op)
#define ORDERED (BIT(MAX) | BIT(MIN))
#define ARITHMETIC (BIT(SUM) | BIT(PROD))
#define LOGICAL (BIT(LAND) | BIT(LOR) | BIT(LXOR))
#define BITWISE (BIT(BAND) | BIT(BOR) | BIT(BXOR))

enum family {
	SIGNED,
	UNSIGNED,
	FORTRAN_INTEGER,
	REAL,
	COMPLEX,
	BOOLEAN,
	BYTES,
	TEXT,
};

static const unsigned operations_of[] = {
	[SIGNED] = ORDERED | ARITHMETIC | LOGICAL | BITWISE,
	[UNSIGNED] = ORDERED | ARITHMETIC | LOGICAL | BITWISE,
	[FORTRAN_INTEGER] = ORDERED | ARITHMETIC | BITWISE,
	[REAL] = ORDERED | ARITHMETIC,
	[COMPLEX] = ARITHMETIC,
	[BOOLEAN] = LOGICAL,
	[BYTES] = BITWISE,
	[TEXT] = 0,
};

static const enum fi_op fabric_operations[ABI_OPS] = {FI_MAX,  FI_MIN, FI_SUM, FI_PROD, FI_LAND,
						      FI_BAND, FI_LOR, FI_BOR, FI_LXOR, FI_BXOR};

/* The most used come first. */
static const struct predefined {
	const char *in_open_mpi;
	handle in_mpich; /* its second byte is its size */
	enum family family;
} predefined[] = {
	{"ompi_mpi_double", 0x4c00080b, REAL},
	{"ompi_mpi_int", 0x4c000405, SIGNED},
	{"ompi_mpi_byte", 0x4c00010d, BYTES},
	{"ompi_mpi_char", 0x4c000101, TEXT},
	{"ompi_mpi_float", 0x4c00040a, REAL},
	{"ompi_mpi_long", 0x4c000807, SIGNED},
	{"ompi_mpi_long_long_int", 0x4c000809, SIGNED},
	{"ompi_mpi_unsigned", 0x4c000406, UNSIGNED},
	{"ompi_mpi_unsigned_long", 0x4c000808, UNSIGNED},
	{"ompi_mpi_unsigned_long_long", 0x4c000819, UNSIGNED},
	{"ompi_mpi_dblprec", 0x4c00081f, REAL},
	{"ompi_mpi_integer", 0x4c00041b, FORTRAN_INTEGER},
	{"ompi_mpi_real", 0x4c00041c, REAL},
	{"ompi_mpi_dblcplex", 0x4c001022, COMPLEX},
	{"ompi_mpi_cplex", 0x4c00081e, COMPLEX},
	{"ompi_mpi_int64_t", 0x4c00083a, SIGNED},
	{"ompi_mpi_uint64_t", 0x4c00083e, UNSIGNED},
	{"ompi_mpi_int32_t", 0x4c000439, SIGNED},
	{"ompi_mpi_uint32_t", 0x4c00043d, UNSIGNED},
	{"ompi_mpi_int16_t", 0x4c000238, SIGNED},
	{"ompi_mpi_uint16_t", 0x4c00023c, UNSIGNED},
	{"ompi_mpi_int8_t", 0x4c000137, SIGNED},
	{"ompi_mpi_uint8_t", 0x4c00013b, UNSIGNED},
	{"ompi_mpi_short", 0x4c000203, SIGNED},
	{"ompi_mpi_unsigned_short", 0x4c000204, UNSIGNED},
	{"ompi_mpi_signed_char", 0x4c000118, SIGNED},
	{"ompi_mpi_unsigned_char", 0x4c000102, UNSIGNED},
	{"ompi_mpi_long_double", 0x4c00100c, REAL},
	{"ompi_mpi_c_bool", 0x4c00013f, BOOLEAN},
	{"ompi_mpi_c_float_complex", 0x4c000840, COMPLEX},
	{"ompi_mpi_c_double_complex", 0x4c001041, COMPLEX},
	{"ompi_mpi_c_long_double_complex", 0x4c002042, COMPLEX},
	{"ompi_mpi_real4", 0x4c000427, REAL},
	{"ompi_mpi_real8", 0x4c000829, REAL},
	{"ompi_mpi_integer4", 0x4c000430, FORTRAN_INTEGER},
	{"ompi_mpi_integer8", 0x4c000831, FORTRAN_INTEGER},
	{"ompi_mpi_complex8", 0x4c000828, COMPLEX},
	{"ompi_mpi_complex16", 0x4c00102a, COMPLEX},
};

static struct known {
	handle type;
	int64_t size;
	enum fi_datatype datatype;
	unsigned operations;
} known[ol_count_of(predefined)];

static enum fi_datatype fabric_datatype(enum family family, int64_t size)
{
	static const enum fi_datatype integers[][2] = {{FI_UINT8, FI_INT8},
						       {FI_UINT16, FI_INT16},
						       {FI_UINT32, FI_INT32},
						       {FI_UINT64, FI_INT64}};

	if (family == REAL)
		return size == sizeof(float)	? FI_FLOAT
		       : size == sizeof(double) ? FI_DOUBLE
						: FI_LONG_DOUBLE;
	if (family == COMPLEX)
		return size == 2 * sizeof(float)    ? FI_FLOAT_COMPLEX
		       : size == 2 * sizeof(double) ? FI_DOUBLE_COMPLEX
						    : FI_LONG_DOUBLE_COMPLEX;
	return integers[__builtin_ctzll((uint64_t)size)]
		       [family == SIGNED || family == FORTRAN_INTEGER];
}

void datatypes_open(void)
{
	for (size_t i = 0; i < ol_count_of(known); i++) {
		const struct predefined *entry = &predefined[i];
		const handle type = mpi.is_open_mpi ? abi_object(mpi.library, entry->in_open_mpi)
						    : entry->in_mpich;
		int64_t size = mpi.is_open_mpi ? 0 : (uint8_t)(type >> 8);

		if (mpi.is_open_mpi && type)
			mpi.Type_size_x(type, &size);
		if (size > 0)
			known[i] = (struct known){type, size, fabric_datatype(entry->family, size),
						  operations_of[entry->family]};
	}
}

static const struct known *find_known(handle type)
{
	for (const struct known *entry = known; type && entry < known + ol_count_of(known); entry++)
		if (entry->type == type)
			return entry;
	return NULL;
}

static int combiner_of(handle type)
{
	int counts[3];
	int combiner = -1;

	mpi.Type_get_envelope(type, &counts[0], &counts[1], &counts[2], &combiner);
	return combiner - mpi.combiner_named;
}

/* Others may have no gaps either, but could have their elements in another order. */
static bool is_run_of_predefined(handle type)
{
	enum {
		NAMED,
		DUP,
		CONTIGUOUS
	};
	handle level = type;
	int combiner;

	while ((combiner = combiner_of(level)) == DUP || combiner == CONTIGUOUS) {
		handle inner = 0;

		if (mpi.Type_get_contents(level, 1, 0, 1, &(int){0}, &(intptr_t){0}, &inner))
			break;
		if (level != type)
			mpi.Type_free(&level);
		level = inner;
	}
	if (level != type && combiner != NAMED)
		mpi.Type_free(&level);
	return combiner == NAMED;
}

bool shape_of(handle type, struct shape *shape)
{
	const struct known *entry = find_known(type);
	int64_t start;

	if (ol_likely(entry)) {
		*shape = (struct shape){entry->size, entry->size, true};
		return true;
	}
	if (!type || type == mpi.no_type || mpi.Type_size_x(type, &shape->size) ||
	    mpi.Type_get_extent_x(type, &start, &shape->extent))
		return false;
	shape->is_plain = !start && shape->size == shape->extent && is_run_of_predefined(type);
	return shape->size >= 0;
}

bool find_reduction(handle type, handle op, enum fi_datatype *datatype, enum fi_op *operation)
{
	const struct known *entry = find_known(type);

	for (unsigned i = 0; entry && i < ABI_OPS; i++) {
		if (mpi.ops[i] == op) {
			*datatype = entry->datatype;
			*operation = fabric_operations[i];
			return entry->operations >> i & 1;
		}
	}
	return false;
}

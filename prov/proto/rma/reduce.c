#include "proto/rma/reduce.h"

#include <pthread.h>
#include <string.h>

#include "proto/rma/sharing.h"

/* gcc does not vectorize loops of unknown length at -O2. */
#if !defined(__clang__)
#pragma GCC optimize("tree-vectorize")
#endif

#define LONG_RUN 1024 /* from here on, asking the kernel costs less than swapping each word */

#define EACH(value)                                                                                \
	for (size_t i = 0; i < count; i++) {                                                       \
		const element t = ((const loose *)target)[i];                                      \
		const element o = ((const loose *)operand)[i];                                     \
		const element c = ((const loose *)compare)[i];                                     \
                                                                                                   \
		(void)t, (void)c;                                                                  \
		((loose *)target)[i] = (element)(value);                                           \
	}

#define CASE(name, value)                                                                          \
	case name:                                                                                 \
		EACH(value)                                                                        \
		break;

/* `wide` makes integer overflow wrap. */
#define NUMBER_CASES                                                                               \
	CASE(FI_SUM, (wide)t + (wide)o)                                                            \
	CASE(FI_PROD, ((wide)t) * (wide)o)                                                         \
	CASE(FI_LOR, t != 0 || o != 0)                                                             \
	CASE(FI_LAND, t != 0 && o != 0)                                                            \
	CASE(FI_LXOR, (t != 0) != (o != 0))                                                        \
	CASE(FI_ATOMIC_WRITE, o)                                                                   \
	CASE(FI_CSWAP, c == t ? o : t)                                                             \
	CASE(FI_CSWAP_NE, c != t ? o : t)

#define REAL_CASES                                                                                 \
	NUMBER_CASES                                                                               \
	CASE(FI_MIN, o < t ? o : t)                                                                \
	CASE(FI_MAX, o > t ? o : t)                                                                \
	CASE(FI_CSWAP_LE, c <= t ? o : t)                                                          \
	CASE(FI_CSWAP_LT, c < t ? o : t)                                                           \
	CASE(FI_CSWAP_GE, c >= t ? o : t)                                                          \
	CASE(FI_CSWAP_GT, c > t ? o : t)

#define INTEGER_CASES                                                                              \
	REAL_CASES                                                                                 \
	CASE(FI_BOR, t | o)                                                                        \
	CASE(FI_BAND, (t) & (o))                                                                   \
	CASE(FI_BXOR, t ^ o)                                                                       \
	CASE(FI_MSWAP, ((o) & (c)) | (t & ~c))

#define KERNEL(name, type, wide_type, cases)                                                       \
	static void name(unsigned operation, char *restrict target, const char *restrict operand,  \
			 const char *restrict compare, size_t count)                               \
	{                                                                                          \
		typedef type element;                                                              \
		typedef type loose __attribute__((aligned(1), may_alias));                         \
		typedef wide_type wide;                                                            \
                                                                                                   \
		switch (operation) {                                                               \
			cases                                                                      \
		}                                                                                  \
	}

KERNEL(on_int8, int8_t, unsigned, INTEGER_CASES)
KERNEL(on_uint8, uint8_t, unsigned, INTEGER_CASES)
KERNEL(on_int16, int16_t, unsigned, INTEGER_CASES)
KERNEL(on_uint16, uint16_t, unsigned, INTEGER_CASES)
KERNEL(on_int32, int32_t, uint32_t, INTEGER_CASES)
KERNEL(on_uint32, uint32_t, uint32_t, INTEGER_CASES)
KERNEL(on_int64, int64_t, uint64_t, INTEGER_CASES)
KERNEL(on_uint64, uint64_t, uint64_t, INTEGER_CASES)
KERNEL(on_int128, __int128_t, __uint128_t, INTEGER_CASES)
KERNEL(on_uint128, __uint128_t, __uint128_t, INTEGER_CASES)
KERNEL(on_float, float, element, REAL_CASES)
KERNEL(on_double, double, element, REAL_CASES)
KERNEL(on_long_double, long double, element, REAL_CASES)
KERNEL(on_float_complex, float _Complex, element, NUMBER_CASES)
KERNEL(on_double_complex, double _Complex, element, NUMBER_CASES)
KERNEL(on_long_double_complex, long double _Complex, element, NUMBER_CASES)

#define BIT(operation) (1U << (operation))
#define NUMBER                                                                                     \
	(BIT(FI_SUM) | BIT(FI_PROD) | BIT(FI_LOR) | BIT(FI_LAND) | BIT(FI_LXOR) |                  \
	 BIT(FI_ATOMIC_READ) | BIT(FI_ATOMIC_WRITE) | BIT(FI_CSWAP) | BIT(FI_CSWAP_NE))
#define REAL                                                                                       \
	(NUMBER | BIT(FI_MIN) | BIT(FI_MAX) | BIT(FI_CSWAP_LE) | BIT(FI_CSWAP_LT) |                \
	 BIT(FI_CSWAP_GE) | BIT(FI_CSWAP_GT))
#define INTEGER (REAL | BIT(FI_BOR) | BIT(FI_BAND) | BIT(FI_BXOR) | BIT(FI_MSWAP))

const struct ol_datatype ol_datatypes[OL_DATATYPES] = {
	[FI_INT8] = {on_int8, 1, INTEGER},
	[FI_UINT8] = {on_uint8, 1, INTEGER},
	[FI_INT16] = {on_int16, 2, INTEGER},
	[FI_UINT16] = {on_uint16, 2, INTEGER},
	[FI_INT32] = {on_int32, 4, INTEGER},
	[FI_UINT32] = {on_uint32, 4, INTEGER},
	[FI_INT64] = {on_int64, 8, INTEGER},
	[FI_UINT64] = {on_uint64, 8, INTEGER},
	[FI_INT128] = {on_int128, 16, INTEGER},
	[FI_UINT128] = {on_uint128, 16, INTEGER},
	[FI_FLOAT] = {on_float, sizeof(float), REAL},
	[FI_DOUBLE] = {on_double, sizeof(double), REAL},
	[FI_LONG_DOUBLE] = {on_long_double, sizeof(long double), REAL},
	[FI_FLOAT_COMPLEX] = {on_float_complex, 2 * sizeof(float), NUMBER},
	[FI_DOUBLE_COMPLEX] = {on_double_complex, 2 * sizeof(double), NUMBER},
	[FI_LONG_DOUBLE_COMPLEX] = {on_long_double_complex, 2 * sizeof(long double), NUMBER},
};

/* Held around plain stores to a target. There is one for the process, since regions may overlap. */
static pthread_mutex_t exclusion = PTHREAD_MUTEX_INITIALIZER;

/* A forked child gets a new mutex, since the thread that held the old one does not exist there. */
static void renew_exclusion(void)
{
	pthread_mutex_init(&exclusion, NULL);
}

__attribute__((constructor)) static void handle_forks(void)
{
	pthread_atfork(NULL, NULL, renew_exclusion);
}

/* An unchanged value is not stored, so that a read works on read-only memory. */
#define SWAP_LOOP(type)                                                                            \
	do {                                                                                       \
		type seen = __atomic_load_n((type *)target, __ATOMIC_ACQUIRE);                     \
		type next;                                                                         \
                                                                                                   \
		do {                                                                               \
			next = seen;                                                               \
			datatype->apply(operation, (char *)&next, operand, compare, count);        \
		} while (next != seen &&                                                           \
			 !__atomic_compare_exchange_n((type *)target, &seen, next, true,           \
						      __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));        \
		if (old)                                                                           \
			memcpy(old, &seen, sizeof(seen));                                          \
	} while (0)

/* The `count` elements make up one aligned word. */
OL_INLINE void reduce_word(const struct ol_datatype *datatype, unsigned operation, void *target,
			   const char *operand, const char *compare, char *old, size_t count)
{
	const size_t width = count * datatype->size;

	if (width == 8)
		SWAP_LOOP(uint64_t);
	else if (width == 4)
		SWAP_LOOP(uint32_t);
	else if (width == 2)
		SWAP_LOOP(uint16_t);
	else
		SWAP_LOOP(uint8_t);
}

void ol_reduce_word(unsigned datatype, unsigned operation, void *target, const void *operand,
		    const void *compare, void *old)
{
	pthread_mutex_lock(&exclusion);
	reduce_word(&ol_datatypes[datatype], operation, target, operand,
		    ol_reduce_compares(operation) ? compare : operand, old, 1);
	pthread_mutex_unlock(&exclusion);
}

void ol_reduce(unsigned datatype, unsigned operation, void *target, const void *operand,
	       const void *compare, void *old, size_t count)
{
	const struct ol_datatype *type = &ol_datatypes[datatype];
	const size_t length = count * type->size;
	const size_t per_word = sizeof(uint64_t) / type->size;
	const bool short_path = !ol_reduce_is_lock_free(datatype, target) ||
				(length >= LONG_RUN && ol_memory_is_private(target, length));

	if (!ol_reduce_compares(operation))
		compare = operand;
	pthread_mutex_lock(&exclusion);
	if (short_path) {
		if (old)
			memcpy(old, target, length);
		type->apply(operation, target, operand, compare, count);
	} else {
		for (size_t at = 0, step; at < length; at += step * type->size) {
			char *word = (char *)target + at;

			step = (uintptr_t)word % sizeof(uint64_t) || length - at < sizeof(uint64_t)
				       ? 1
				       : per_word;
			reduce_word(type, operation, word, (const char *)operand + at,
				    (const char *)compare + at, old ? (char *)old + at : NULL,
				    step);
		}
	}
	pthread_mutex_unlock(&exclusion);
}

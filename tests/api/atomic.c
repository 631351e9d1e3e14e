/* fi_atomic(3). */
#include <complex.h>
#include <stdio.h>

#include "tests/api/support/support.h"

enum {
	ELEMENTS = 6,
	WIDEST = sizeof(long double complex)
};

/* Wide enough to hold each small value of every type exactly. */
typedef long double complex number;

#define TYPES(X)                                                                                   \
	X(FI_INT8, int8_t)                                                                         \
	X(FI_UINT8, uint8_t)                                                                       \
	X(FI_INT16, int16_t)                                                                       \
	X(FI_UINT16, uint16_t)                                                                     \
	X(FI_INT32, int32_t)                                                                       \
	X(FI_UINT32, uint32_t)                                                                     \
	X(FI_INT64, int64_t)                                                                       \
	X(FI_UINT64, uint64_t)                                                                     \
	X(FI_INT128, __int128)                                                                     \
	X(FI_UINT128, unsigned __int128)                                                           \
	X(FI_FLOAT, float)                                                                         \
	X(FI_DOUBLE, double)                                                                       \
	X(FI_LONG_DOUBLE, long double)                                                             \
	X(FI_FLOAT_COMPLEX, float complex)                                                         \
	X(FI_DOUBLE_COMPLEX, double complex)                                                       \
	X(FI_LONG_DOUBLE_COMPLEX, long double complex)

#define ACCESSORS(name, type)                                                                      \
	static number load_##name(const void *array, size_t at)                                    \
	{                                                                                          \
		return ((const type *)array)[at];                                                  \
	}                                                                                          \
	static void store_##name(void *array, size_t at, number value)                             \
	{                                                                                          \
		((type *)array)[at] = (type)value;                                                 \
	}
TYPES(ACCESSORS)

#define DESCRIPTION(name, type)                                                                    \
	{name,                                                                                     \
	 sizeof(type),                                                                             \
	 (type)0.5 == 0,                                                                           \
	 (name) == FI_FLOAT_COMPLEX || (name) == FI_DOUBLE_COMPLEX ||                              \
		 (name) == FI_LONG_DOUBLE_COMPLEX,                                                 \
	 load_##name,                                                                              \
	 store_##name},
static const struct type {
	enum fi_datatype name;
	uint16_t size;
	bool integer;
	bool imaginary;
	number (*load)(const void *array, size_t at);
	void (*store)(void *array, size_t at, number value);
} types[] = {TYPES(DESCRIPTION)};

enum form {
	WRITE_ONLY,
	FETCH,
	COMPARE,
	FORMS
};

static bool meaningful(const struct type *type, enum fi_op op, enum form form)
{
	const bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	const bool ordering =
		op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	return (op >= FI_CSWAP) == (form == COMPARE) && (op != FI_ATOMIC_READ || form == FETCH) &&
	       (type->integer || !bitwise) && (!type->imaginary || !ordering);
}

static number expected(enum fi_op op, number target, number operand, number compare)
{
	const long t = (long)creall(target), o = (long)creall(operand), c = (long)creall(compare);
	const number results[] = {
		[FI_MIN] = o < t ? operand : target,
		[FI_MAX] = o > t ? operand : target,
		[FI_SUM] = target + operand,
		[FI_PROD] = target * operand,
		[FI_LOR] = target != 0 || operand != 0,
		[FI_LAND] = target != 0 && operand != 0,
		[FI_BOR] = t | o,
		[FI_BAND] = t & o,
		[FI_LXOR] = (target != 0) != (operand != 0),
		[FI_BXOR] = t ^ o,
		[FI_ATOMIC_READ] = target,
		[FI_ATOMIC_WRITE] = operand,
		[FI_CSWAP] = compare == target ? operand : target,
		[FI_CSWAP_NE] = compare != target ? operand : target,
		[FI_CSWAP_LE] = c <= t ? operand : target,
		[FI_CSWAP_LT] = c < t ? operand : target,
		[FI_CSWAP_GE] = c >= t ? operand : target,
		[FI_CSWAP_GT] = c > t ? operand : target,
		[FI_MSWAP] = (o & c) | (t & ~c),
	};

	return results[op];
}

struct trial {
	const struct type *type;
	enum fi_op op;
	enum form form;
	_Alignas(WIDEST) char target[ELEMENTS * WIDEST];
	char before[ELEMENTS * WIDEST];
	char operand[ELEMENTS * WIDEST];
	char compare[ELEMENTS * WIDEST];
	char result[ELEMENTS * WIDEST];
};

static void prepare(struct trial *trial)
{
	static const int targets[ELEMENTS] = {0, 0, 6, 9, 5, -3};
	static const int operands[ELEMENTS] = {0, 3, 0, 7, 11, 4};
	static const int compares[ELEMENTS] = {0, 2, 3, 9, 12, -4};
	const struct type *type = trial->type;
	const bool is_signed = !type->integer || type->name % 2 == 0;

	for (size_t i = 0; i < ELEMENTS; i++) {
		const number twist = type->imaginary ? 1 + I : 1;

		type->store(trial->target, i, twist * (is_signed ? targets[i] : abs(targets[i])));
		type->store(trial->operand, i, twist * operands[i]);
		type->store(trial->compare, i,
			    twist * (is_signed ? compares[i] : abs(compares[i])));
	}
	memcpy(trial->before, trial->target, sizeof(trial->before));
}

static ssize_t try_trial(struct fid_ep *ep, fi_addr_t to, uint64_t at, uint64_t key,
			 struct trial *trial)
{
	const enum fi_datatype type = trial->type->name;
	const void *operand = trial->op == FI_ATOMIC_READ ? NULL : trial->operand;

	if (trial->form == WRITE_ONLY)
		return fi_atomic(ep, operand, ELEMENTS, NULL, to, at, key, type, trial->op, trial);
	if (trial->form == FETCH)
		return fi_fetch_atomic(ep, operand, ELEMENTS, NULL, trial->result, NULL, to, at,
				       key, type, trial->op, trial);
	return fi_compare_atomic(ep, operand, ELEMENTS, NULL, trial->compare, NULL, trial->result,
				 NULL, to, at, key, type, trial->op, trial);
}

static void check(const struct trial *trial)
{
	const struct type *type = trial->type;

	for (size_t i = 0; i < ELEMENTS; i++) {
		const number before = type->load(trial->before, i);
		const number wanted = expected(trial->op, before, type->load(trial->operand, i),
					       type->load(trial->compare, i));

		if (type->load(trial->target, i) != wanted ||
		    (trial->form != WRITE_ONLY && type->load(trial->result, i) != before))
			fail_msg("type %d, operation %d, form %d: element %zu is wrong", type->name,
				 trial->op, trial->form, i);
	}
	assert_blank(trial->target + ELEMENTS * type->size, ELEMENTS * (WIDEST - type->size));
}

static void check_queries(struct peer *peer, const struct trial *trial, int code)
{
	static const uint64_t flags[FORMS] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
	int (*const valid[FORMS])(struct fid_ep *, enum fi_datatype, enum fi_op, size_t *) = {
		fi_atomicvalid, fi_fetch_atomicvalid, fi_compare_atomicvalid};
	struct fi_atomic_attr attr = {0};
	size_t count = 0;

	GIVES(valid[trial->form](peer->ep, trial->type->name, trial->op, &count), code);
	GIVES(fi_query_atomic(peer->domain, trial->type->name, trial->op, &attr,
			      flags[trial->form]),
	      code);
	if (code)
		return;
	assert_true(count >= ELEMENTS);
	assert_int_equal(attr.count, count);
	assert_int_equal(attr.size, trial->type->size);
}

TEST(each_type_and_operation, PLAIN)
{
	enum {
		TRIALS = (FI_MSWAP + 1) * FORMS
	};
	PAIR(a, b);
	const struct region region = expose(b, TRIALS * sizeof(struct trial));
	struct trial *trials = (struct trial *)region.data;

	FOR_EACH(type, types)
	{
		for (int i = 0; i < TRIALS; i++) {
			struct trial *trial = &trials[i];
			const uint64_t at =
				region.address + ((uint8_t *)trial->target - region.data);

			*trial = (struct trial){type, i / FORMS, i % FORMS, .target = {0}};
			prepare(trial);
			const int code =
				meaningful(type, trial->op, trial->form) ? 0 : -FI_EOPNOTSUPP;
			check_queries(a, trial, code);
			if (code)
				GIVES(try_trial(a->ep, address_of(a, b), at, region.key, trial),
				      code);
			else
				POST(try_trial(a->ep, address_of(a, b), at, region.key, trial));
		}
		for (struct trial *trial = trials; trial < trials + TRIALS; trial++) {
			if (!meaningful(type, trial->op, trial->form))
				continue;
			assert_int_equal(DONE(a, trial).flags,
					 FI_ATOMIC |
						 (trial->form == WRITE_ONLY ? FI_WRITE : FI_READ));
			check(trial);
		}
	}
}

TEST(carries_cross_the_whole_width, PLAIN)
{
	PAIR(a, b);
	const struct region region = expose(b, 32);

	FOR_EACH(type, types)
	{
		if (!type->integer)
			continue;
		memset(region.data, 0xff, type->size);
		void *one = blank(16);
		type->store(one, 0, 1);
		POST(fi_atomic(a->ep, one, 1, NULL, address_of(a, b), region.address, region.key,
			       type->name, FI_SUM, SENT));
		DONE(a, SENT);
		assert_blank(region.data, 32);
	}
}

TEST(largest_count, KEYS)
{
	PAIR(a, b);
	size_t count;

	OK(fi_fetch_atomicvalid(a->ep, FI_UINT64, FI_SUM, &count));
	const size_t size = (count < 1 << 16 ? count : 1 << 16) * 8;
	const struct region region = expose(b, size);
	uint64_t *old = blank(size);

	ADD(a, b, NULL, &region, 0, patterned(size, 1), size);
	ADD(a, b, old, &region, 0, blank(size), size, .flags = FI_FENCE);
	DONE(a, SENT);
	DONE(a, SENT);
	assert_pattern(old, size, 1);
	REFUSED(fi_fetch_atomic(a->ep, old, count + 1, NULL, old, NULL, address_of(a, b),
				region.address, region.key, FI_UINT64, FI_SUM, SENT),
		-FI_EMSGSIZE, "atomic");
}

TEST(vectors, KEYS)
{
	PAIR(a, b, .more_order = ATOMIC_ORDER);
	const struct region region = expose(b, 8 * sizeof(int));
	const uint64_t at = region.address, key = region.key;
	const fi_addr_t to = address_of(a, b);
	int values[] = {1, 2, 3, 4}, twice[] = {2, 4, 0, 8}, fetched[4], swapped[4], scattered[4];
	const struct fi_ioc operands[] = {{values, 1}, {values + 1, 0}, {values + 1, 3}};
	const struct fi_ioc compares[] = {{twice, 3}, {twice + 3, 1}};
	const struct fi_rma_ioc remote[] = {{at + 6 * sizeof(int), 2, key}, {at, 2, key}};
	const struct fi_msg_atomic message = {operands, NULL,	  3,	  to,	remote,
					      2,	FI_INT32, FI_SUM, SENT, 0};

	POST(fi_atomicv(a->ep, operands, NULL, 3, to, at, key, FI_INT32, FI_SUM, SENT));
	POST(fi_fetch_atomicv(a->ep, operands, NULL, 3,
			      ((struct fi_ioc[]){{fetched + 2, 2}, {fetched, 2}}), NULL, 2, to, at,
			      key, FI_INT32, FI_SUM, SENT));
	POST(fi_compare_atomicv(a->ep, operands, NULL, 3, compares, NULL, 2,
				&(struct fi_ioc){swapped, 4}, NULL, 1, to, at, key, FI_INT32,
				FI_CSWAP, SENT));
	POST(fi_fetch_atomicmsg(a->ep, &message, &(struct fi_ioc){scattered, 4}, NULL, 1, 0));
	for (int i = 0; i < 4; i++)
		DONE(a, SENT);
	assert_memory_equal(fetched, ((int[]){3, 4, 1, 2}), sizeof(fetched));
	assert_memory_equal(swapped, ((int[]){2, 4, 6, 8}), sizeof(swapped));
	assert_memory_equal(scattered, ((int[]){0, 0, 1, 2}), sizeof(scattered));
	assert_memory_equal(region.data, ((int[]){4, 6, 6, 4, 0, 0, 1, 2}), 8 * sizeof(int));
}

TEST(ordered_and_injected, PLAIN)
{
	PAIR(a, b, .more_order = ATOMIC_ORDER);
	const struct region region = expose(b, 8);
	uint64_t old[100];
	uint64_t value;

	for (size_t i = 0; i < COUNT(old); i++) {
		value = 10 * i;
		POST(fi_inject_atomic(a->ep, &value, 1, address_of(a, b), region.address,
				      region.key, FI_UINT64, FI_ATOMIC_WRITE));
		value = 1;
		ADD(a, b, &old[i], &region, 0, &value, 8, .flags = FI_INJECT);
	}
	for (size_t i = 0; i < COUNT(old); i++)
		DONE(a, SENT);
	for (size_t i = 0; i < COUNT(old); i++)
		assert_int_equal(old[i], 10 * i);
}

TEST(cq_data, PLAIN)
{
	PAIR(a, b);
	const struct region region = expose(b, 8);

	ADD(a, b, NULL, &region, 0, patterned(8, 1), 8, .cq_data = 5, .flags = FI_REMOTE_CQ_DATA);
	const struct fi_cq_err_entry entry = DONE(b, NULL);
	assert_int_equal(entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	assert_int_equal(entry.data, 5);
	assert_pattern(region.data, 8, 1);
	DONE(a, SENT);
}

/* The owner uses its endpoint and, all the while, the processor's own instruction. */
TEST(one_counter_from_everywhere, ALONE | KEYS)
{
	enum {
		EACH = 200,
		WAYS = 4
	};
	char links[16];

	snprintf(links, sizeof(links), "shm,%s",
		 configuration.link ? configuration.link_name : "udp");
	struct peer *owner = PEER(.links = links);
	struct peer *const adders[] = {owner, PEER(.links = "shm"), PEER(.links = links + 4)};
	const struct region region = expose(owner, 8);
	uint64_t *counter = (uint64_t *)region.data, *old = blank(WAYS * EACH * 8), one = 1;
	bool *seen = blank(WAYS * EACH);

	for (size_t i = 0; i < WAYS * EACH; i++) {
		if (i % WAYS == COUNT(adders))
			old[i] = __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
		else
			ADD(adders[i % WAYS], owner, &old[i], &region, 0, &one, 8);
	}
	for (size_t i = 0; i < COUNT(adders) * EACH; i++)
		DONE(adders[i / EACH], SENT);
	assert_int_equal(*counter, WAYS * EACH);
	for (size_t i = 0; i < WAYS * EACH; i++) {
		assert_true(old[i] < WAYS * EACH && !seen[old[i]]);
		seen[old[i]] = true;
	}
	assert_int_equal(traffic(adders[1]->ep, FI_ONLOAD_LINK_SHM).tx_messages, EACH);
	assert_int_equal(traffic(adders[2]->ep, FI_ONLOAD_LINK_SHM).tx_messages, 0);
}

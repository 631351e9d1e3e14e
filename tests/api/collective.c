/* fi_collective(3) and fi_av_set(3). tests/unit/schedules.c has the algorithms at every size. */
#include <complex.h>
#include <math.h>

#include "tests/api/support/group.h"

#define FOR_EACH_MEMBER(i, team) for (size_t(i) = 0; (i) < (team).size; (i)++)
#define EP(team, i) (team).peers[i]->ep
#define GROUP(team, i) fi_mc_addr((team).groups[i])

static void all_done(const struct team *team)
{
	FOR_EACH_MEMBER(i, *team)
		assert_int_equal(DONE(team->peers[i], SENT).flags, FI_COLLECTIVE);
}

/* Word `at` of member m is (m + 1) * (at + 1). */
static uint64_t *numbers(size_t factor, size_t count)
{
	uint64_t *words = blank(count * sizeof(*words));

	for (size_t at = 0; at < count; at++)
		words[at] = factor * (at + 1);
	return words;
}

static void run_each_kind(const struct team *team, size_t count)
{
	const size_t size = team->size, root = count % size, block = count * sizeof(uint64_t);
	const uint64_t *sums = numbers(size * (size + 1) / 2, size * count);
	uint64_t *in[TEAM_MAX], *out[8][TEAM_MAX];

	FOR_EACH_MEMBER(i, *team) {
		struct fid_ep *ep = EP(*team, i);
		const fi_addr_t group = GROUP(*team, i);

		in[i] = numbers(i + 1, size * count);
		for (size_t kind = 0; kind < 8; kind++)
			out[kind][i] = blank(kind < 5 ? block : size * block);
		OK(fi_broadcast(ep, i == root ? in[i] : out[0][i], count, NULL, group, root,
				FI_UINT64, 0, SENT));
		OK(fi_reduce(ep, in[i], count, NULL, i == root ? out[1][i] : NULL, NULL, group,
			     root, FI_UINT64, FI_SUM, 0, SENT));
		OK(fi_allreduce(ep, in[i], count, NULL, out[2][i], NULL, group, FI_UINT64, FI_SUM,
				0, SENT));
		OK(fi_reduce_scatter(ep, in[i], count, NULL, out[3][i], NULL, group, FI_UINT64,
				     FI_SUM, 0, SENT));
		OK(fi_scatter(ep, i == root ? in[i] : NULL, count, NULL, out[4][i], NULL, group,
			      root, FI_UINT64, 0, SENT));
		OK(fi_gather(ep, in[i], count, NULL, i == root ? out[5][i] : NULL, NULL, group,
			     root, FI_UINT64, 0, SENT));
		OK(fi_allgather(ep, in[i], count, NULL, out[6][i], NULL, group, FI_UINT64, 0,
				SENT));
		OK(fi_alltoall(ep, in[i], count, NULL, out[7][i], NULL, group, FI_UINT64, 0, SENT));
	}
	for (size_t kind = 0; kind < 8; kind++)
		all_done(team);
	assert_false(memcmp(out[1][root], sums, block));
	FOR_EACH_MEMBER(i, *team) {
		assert_false(i != root && memcmp(out[0][i], in[root], block) != 0);
		assert_false(memcmp(out[2][i], sums, block));
		assert_false(memcmp(out[3][i], sums + i * count, block));
		assert_false(memcmp(out[4][i], in[root] + i * count, block));
		assert_false(memcmp(out[5][root] + i * count, in[i], block));
		FOR_EACH_MEMBER(from, *team) {
			assert_false(memcmp(out[6][i] + from * count, in[from], block));
			assert_false(memcmp(out[7][i] + from * count, in[from] + i * count, block));
		}
	}
}

TEST(each_kind_at_once, PLAIN)
{
	const struct team team = make_team(3);

	run_each_kind(&team, 1);
	run_each_kind(&team, 1100);
	run_each_kind(&team, 9002);
}

TEST(each_kind_among_nine_and_alone, HEAVY)
{
	const struct team nine = make_team(9), one = make_team(1);

	run_each_kind(&nine, 5);
	run_each_kind(&one, 3000);
	run_each_kind(&nine, 300);
}

TEST(long_data_in_place_while_all_are_away, ENGINE)
{
	const struct team team = make_team(3);
	const size_t count = configuration.verbs ? 60001 : 250001;
	const uint64_t *sums = numbers(6, count);
	uint64_t *words[3];

	FOR_EACH_MEMBER(i, team) {
		words[i] = numbers(i + 1, count);
		OK(fi_allreduce(EP(team, i), words[i], count, NULL, words[i], NULL, GROUP(team, i),
				FI_UINT64, FI_SUM, 0, SENT));
	}
	FOR_EACH_MEMBER(i, team)
		HERE(watch(words[i], sums, count * sizeof(*sums)));
	all_done(&team);
}

TEST(none_ends_before_all_have_begun, PLAIN)
{
	const struct team team = make_team(3);
	uint64_t words[3] = {7};

	FOR_EACH_MEMBER(i, team) {
		settle();
		FOR_EACH_MEMBER(earlier, team)
			assert_no_completion(team.peers[earlier]);
		OK(fi_barrier(EP(team, i), GROUP(team, i), SENT));
		OK(fi_broadcast(EP(team, i), &words[i], 1, NULL, GROUP(team, i), 0, FI_UINT64, 0,
				SENT));
		OK(fi_allreduce(EP(team, i), NULL, 0, NULL, NULL, NULL, GROUP(team, i), FI_FLOAT,
				FI_MAX, 0, SENT));
	}
	for (int i = 0; i < 3; i++)
		all_done(&team);
	OK(fi_broadcast(EP(team, 0), words, 1, NULL, GROUP(team, 0), 0, FI_UINT64,
			FI_INJECT_COMPLETE, SENT));
	DONE(team.peers[0], SENT);
	for (size_t i = 1; i < 3; i++) {
		OK(fi_broadcast(EP(team, i), &words[i], 1, NULL, GROUP(team, i), 0, FI_UINT64,
				FI_INJECT_COMPLETE, SENT));
		DONE(team.peers[i], SENT);
	}
}

/* The members begin the groups' collectives in opposite orders, and have receives that match any
 * tag. */
TEST(groups_and_messages_keep_apart, PLAIN)
{
	enum {
		EACH = 150
	};
	const struct team first = make_team(2);
	const struct team teams[2] = {first, join_again(first)};
	uint64_t(*words)[2][EACH] = blank(2 * sizeof(*words));

	FOR_EACH_MEMBER(i, first) {
		RECEIVE(first.peers[i], .ignore = UINT64_MAX);
		for (size_t n = 0; n < 2 * EACH; n++) {
			const size_t which = n / EACH ^ i;
			uint64_t *word = &words[i][which][n % EACH];

			*word = 1000 * which + n % EACH;
			OK(fi_allreduce(EP(first, i), word, 1, NULL, word, NULL,
					GROUP(teams[which], i), FI_UINT64, FI_SUM, 0, SENT));
		}
	}
	for (size_t n = 0; n < 2 * EACH; n++)
		all_done(&first);
	for (size_t n = 0; n < 4 * EACH; n++)
		assert_int_equal(words[n % 2][n / 2 % 2][n / 4], 2 * (1000 * (n / 2 % 2) + n / 4));
	FOR_EACH_MEMBER(i, first)
		assert_no_completion(first.peers[i]);
}

/* Three members give 6, 3 and 0, and every element must come out as `wanted[operation]`. */
#define CHECK_TYPE(team, datatype, type)                                                           \
	for (enum fi_op operation = FI_MIN; operation <= FI_BXOR; operation++) {                   \
		static const int wanted[] = {0, 6, 9, 0, 1, 0, 7, 0, 0, 5};                        \
		__typeof__(type) values[3][19];                                                    \
                                                                                                   \
		if (!is_supported(&(team), datatype, operation, sizeof(type)))                     \
			continue;                                                                  \
		FOR_EACH_MEMBER(i, team) {                                                         \
			for (size_t at = 0; at < COUNT(*values); at++)                             \
				values[i][at] = (type)(6 - 3 * (int)i);                            \
			OK(fi_allreduce(EP(team, i), values[i], COUNT(*values), NULL, values[i],   \
					NULL, GROUP(team, i), datatype, operation, 0, SENT));      \
		}                                                                                  \
		all_done(&(team));                                                                 \
		for (size_t at = 0; at < COUNT(*values); at++)                                     \
			assert_true(values[at % 3][at] == (type)wanted[operation]);                \
	}

static bool is_supported(const struct team *team, enum fi_datatype datatype, enum fi_op operation,
			 size_t size)
{
	const bool is_complex = datatype == FI_FLOAT_COMPLEX || datatype == FI_DOUBLE_COMPLEX ||
				datatype == FI_LONG_DOUBLE_COMPLEX;
	const bool is_integer = datatype <= FI_UINT64 || datatype >= FI_INT128;
	const bool is_bitwise = operation == FI_BOR || operation == FI_BAND || operation == FI_BXOR;
	const bool has_meaning = is_bitwise ? is_integer : operation > FI_MAX || !is_complex;
	struct fi_collective_attr attr = {operation, datatype};

	GIVES(fi_query_collective(team->peers[0]->domain, FI_ALLREDUCE, &attr, 0),
	      has_meaning ? 0 : -FI_EOPNOTSUPP);
	assert_true(!has_meaning || (attr.datatype_attr.size == size && attr.max_members >= 10000));
	return has_meaning;
}

TEST(each_type_and_operation, NOT_VERBS | NOT_IP)
{
	const struct team team = make_team(3);

	CHECK_TYPE(team, FI_INT8, int8_t)
	CHECK_TYPE(team, FI_UINT16, uint16_t)
	CHECK_TYPE(team, FI_INT32, int32_t)
	CHECK_TYPE(team, FI_UINT64, uint64_t)
	CHECK_TYPE(team, FI_INT128, __int128_t)
	CHECK_TYPE(team, FI_FLOAT, float)
	CHECK_TYPE(team, FI_DOUBLE, double)
	CHECK_TYPE(team, FI_LONG_DOUBLE, long double)
	CHECK_TYPE(team, FI_FLOAT_COMPLEX, float complex)
	CHECK_TYPE(team, FI_DOUBLE_COMPLEX, double complex)
}

/* Sums that round, zeros of both signs and NaNs all depend on the order. The members begin in any
 * order. */
TEST(floating_point_results_are_the_same_everywhere_and_every_time, NOT_VERBS)
{
	static const size_t counts[] = {64, 5000};
	const struct team team = make_team(5);

	FOR_EACH(count, counts)
	{
		for (enum fi_op operation = FI_MIN; operation <= FI_SUM; operation++) {
			double *results[2][5];

			for (size_t run = 0; run < 2; run++) {
				FOR_EACH_MEMBER(turn, team) {
					const size_t i = run ? 4 - turn : turn;
					double *values = results[run][i] =
						blank(*count * sizeof(double));

					for (size_t at = 0; at < *count; at++)
						values[at] =
							at % 7 == 0 ? (i % 2 ? 0.0 : -0.0)
							: at % 11 == i
								? NAN
								: 1e9 / (double)(1 + (at * 31 +
										      i * 977) %
											     1013);
					OK(fi_allreduce(EP(team, i), values, *count, NULL, values,
							NULL, GROUP(team, i), FI_DOUBLE, operation,
							0, SENT));
					progress();
				}
				all_done(&team);
				FOR_EACH_MEMBER(i, team)
					assert_memory_equal(results[run][i], results[0][0],
							    *count * sizeof(double));
			}
		}
	}
}

TEST(sets_combine_in_order, PLAIN)
{
	struct team team = make_team(4);
	static const size_t order[] = {3, 1, 0};
	uint64_t gathered[4][3];

	FOR_EACH(i, order)
	{
		struct peer *peer = team.peers[*i];
		struct fid_av_set *set = make_set(peer, (fi_addr_t[]){2, 3}, 2), *odd, *all;

		OK(fi_av_set(peer->av,
			     &(struct fi_av_set_attr){.start_addr = 1, .end_addr = 9, .stride = 2},
			     &odd, NULL));
		OK(fi_av_set(peer->av, &(struct fi_av_set_attr){.flags = FI_UNIVERSE}, &all, NULL));
		OK(fi_av_set_intersect(set, odd));
		OK(fi_av_set_union(set, odd));
		OK(fi_av_set_diff(all, odd));
		OK(fi_av_set_remove(all, 2));
		OK(fi_av_set_union(set, all));
		REFUSED(fi_av_set_insert(set, 1), -FI_EINVAL, "already");
		REFUSED(fi_av_set_insert(set, 4), -FI_EINVAL, "not in the address vector");
		REFUSED(fi_av_set_remove(set, 2), -FI_EINVAL, "not in the set");
		OK(fi_close(&odd->fid));
		OK(fi_close(&all->fid));
		team.groups[*i] = start_join(peer, set, true);
		await_join(team.eqs[*i], team.groups[*i]);
		OK(fi_allgather(peer->ep, i, 1, NULL, gathered[*i], NULL, GROUP(team, *i),
				FI_UINT64, 0, SENT));
	}
	FOR_EACH(i, order)
	{
		DONE(team.peers[*i], SENT);
		assert_memory_equal(gathered[*i], order, sizeof(order));
	}
}

TEST(mistakes_are_refused, PLAIN)
{
	const struct team team = make_team(2);
	struct peer *a = team.peers[0], *plain = PEER();
	const fi_addr_t group = GROUP(team, 0);
	struct fid_mc *joined;
	uint64_t words[2] = {0};

	REFUSED(fi_barrier(a->ep, group + 1, NULL), -FI_EINVAL, "coll_addr");
	REFUSED(fi_barrier(plain->ep, group, NULL), -FI_EOPNOTSUPP, "FI_COLLECTIVE");
	REFUSED(fi_broadcast(a->ep, words, 1, NULL, group, 2, FI_UINT64, 0, NULL), -FI_EINVAL,
		"root");
	REFUSED(fi_broadcast(a->ep, NULL, 1, NULL, group, 1, FI_UINT64, 0, NULL), -FI_EINVAL,
		"NULL");
	REFUSED(fi_broadcast(a->ep, words, SIZE_MAX / 4, NULL, group, 1, FI_UINT64, 0, NULL),
		-FI_EMSGSIZE, "at most");
	REFUSED(fi_alltoall(a->ep, words, 1, NULL, words, NULL, group, FI_UINT64, 0, NULL),
		-FI_EINVAL, "two buffers");
	REFUSED(fi_allreduce(a->ep, words, 1, NULL, words, NULL, group, FI_DOUBLE, FI_BOR, 0, NULL),
		-FI_EOPNOTSUPP, "operation");
	REFUSED(fi_join_collective(a->ep, FI_ADDR_NOTAVAIL, make_set(a, &(fi_addr_t){1}, 1), 0,
				   &joined, NULL),
		-FI_EINVAL, "own address");
	GIVES(fi_close(&a->ep->fid), -FI_EBUSY);
	FOR_EACH_MEMBER(i, team)
		OK(fi_allreduce(EP(team, i), blank(16), 1 + i, NULL, blank(16), NULL,
				GROUP(team, i), FI_UINT64, FI_SUM, 0, SENT));
	FOR_EACH_MEMBER(i, team)
		FAILED(team.peers[i], SENT, FI_EMSGSIZE);
}

TEST(a_member_that_closes_fails_it_at_all_the_others, PLAIN)
{
	const struct team team = make_team(4);
	uint64_t *words = blank(4 * sizeof(*words));

	for (size_t i = 0; i < 3; i++)
		OK(fi_reduce(EP(team, i), &words[i], 1, NULL, &words[i], NULL, GROUP(team, i), 0,
			     FI_UINT64, FI_SUM, 0, SENT));
	settle();
	close_peer(team.peers[3]);
	for (size_t i = 0; i < 3; i++)
		assert_int_not_equal(outcome(team.peers[i], SENT).entry.err, 0);
	for (size_t i = 0; i < 3; i++)
		OK(fi_barrier(EP(team, i), GROUP(team, i), SENT));
	for (size_t i = 0; i < 3; i++) {
		assert_int_not_equal(outcome(team.peers[i], SENT).entry.err, 0);
		HERE(give_up_member(team.peers[i], 3));
	}
}

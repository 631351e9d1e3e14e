/* Collectives whose members are killed. */
#include "tests/api/support/group.h"
#include "tests/field/field.h"

enum {
	SURVIVORS = 3,
	COUNT_OF_WORDS = 100000
};

static const fi_addr_t everyone[] = {0, 1, 2, 3};

static void join_and_wait(int socket)
{
	char names[SURVIVORS][NAME_BYTES];
	char own_name[NAME_BYTES] = {0};
	struct fid_eq *eq;

	hear(socket, names, sizeof(names));
	struct peer *peer = open_member((struct options){0}, &eq);

	for (size_t i = 0; i < SURVIVORS; i++)
		insert_name(peer->av, names[i]);
	insert_endpoint(peer->av, peer->ep);
	OK(fi_getname(&peer->ep->fid, own_name, &(size_t){NAME_BYTES}));
	tell(socket, own_name, NAME_BYTES);
	await_join(eq, start_join(peer, make_set(peer, everyone, COUNT(everyone)), false));
	for (;;)
		meet(socket);
}

static struct team join_with(struct remote *last)
{
	char names[SURVIVORS][NAME_BYTES] = {0};
	struct team team = {SURVIVORS};

	for (size_t i = 0; i < SURVIVORS; i++) {
		team.peers[i] = open_member((struct options){0}, &team.eqs[i]);
		OK(fi_getname(&team.peers[i]->ep->fid, names[i], &(size_t){NAME_BYTES}));
	}
	tell(last->child.socket, names, sizeof(names));
	hear(last->child.socket, last->name, NAME_BYTES);
	for (size_t i = 0; i < SURVIVORS; i++) {
		for (size_t other = 0; other < COUNT(everyone); other++)
			insert_name(team.peers[i]->av,
				    other < SURVIVORS ? names[other] : last->name);
		team.groups[i] = start_join(
			team.peers[i], make_set(team.peers[i], everyone, COUNT(everyone)), false);
	}
	for (size_t i = 0; i < SURVIVORS; i++)
		await_join(team.eqs[i], team.groups[i]);
	meet(last->child.socket);
	return team;
}

TEST(a_kill_fails_every_kind_at_all_the_others_who_then_go_on, ALONE)
{
	struct remote last = {.child = spawn(join_and_wait)};
	const struct team team = join_with(&last);
	const size_t length = COUNT_OF_WORDS * sizeof(uint64_t);

	for (size_t i = 0; i < SURVIVORS; i++) {
		struct fid_ep *ep = team.peers[i]->ep;
		const fi_addr_t group = fi_mc_addr(team.groups[i]);

		OK(fi_barrier(ep, group, context(0)));
		OK(fi_broadcast(ep, blank(8), 1, NULL, group, 0, FI_UINT64, 0, context(1)));
		OK(fi_allreduce(ep, blank(length), COUNT_OF_WORDS, NULL, blank(length), NULL, group,
				FI_UINT64, FI_SUM, 0, context(2)));
		OK(fi_gather(ep, blank(8), 1, NULL, blank(32), NULL, group, 1, FI_UINT64, 0,
			     context(3)));
	}
	settle();
	kill_remote(&last);
	for (size_t n = 0; n < 4 * SURVIVORS; n++)
		assert_int_not_equal(HERE(outcome(team.peers[n / 4], context(n % 4))).entry.err, 0);
	assert_true(was_alerted("peer"));

	const struct team rest = join_again(team);

	for (size_t i = 0; i < SURVIVORS; i++)
		OK(fi_barrier(rest.peers[i]->ep, fi_mc_addr(rest.groups[i]), SENT));
	for (size_t i = 0; i < SURVIVORS; i++) {
		DONE(rest.peers[i], SENT);
		HERE(give_up_member(rest.peers[i], SURVIVORS));
	}
}

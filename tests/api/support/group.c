#include "tests/api/support/group.h"

struct peer *open_member(struct options options, struct fid_eq **eq)
{
	options.more_caps |= FI_COLLECTIVE;
	options.state = BOUND;
	struct peer *peer = open_peer(&options);

	*eq = open_eq(peer, FI_WAIT_UNSPEC);
	assert_code(fi_ep_bind(peer->ep, &(*eq)->fid, 0), 0);
	assert_code(fi_enable(peer->ep), 0);
	return peer;
}

struct fid_av_set *make_set(struct peer *peer, const fi_addr_t *addresses, size_t count)
{
	struct fi_av_set_attr attr = {.start_addr = FI_ADDR_NOTAVAIL, .end_addr = FI_ADDR_NOTAVAIL};
	struct fid_av_set *set;

	assert_code(fi_av_set(peer->av, &attr, &set, NULL), 0);
	own(peer, &set->fid);
	for (size_t i = 0; i < count; i++)
		assert_code(fi_av_set_insert(set, addresses[i]), 0);
	return set;
}

struct fid_mc *start_join(struct peer *peer, struct fid_av_set *set, bool local)
{
	fi_addr_t parent = FI_ADDR_NOTAVAIL;
	struct fid_mc *group;

	if (!local)
		assert_code(fi_av_set_addr(set, &parent), 0);
	assert_code(fi_join_collective(peer->ep, parent, set, 0, &group, peer), 0);
	own(peer, &group->fid);
	return group;
}

void await_join(struct fid_eq *eq, struct fid_mc *group)
{
	struct fi_eq_entry entry;
	uint32_t event;
	ssize_t length;

	while ((length = fi_eq_read(eq, &event, &entry, sizeof(entry), 0)) == -FI_EAGAIN)
		progress();
	assert_code(length, sizeof(entry));
	assert_int_equal(event, FI_JOIN_COMPLETE);
	assert_ptr_equal(entry.fid, &group->fid);
	assert_ptr_equal(entry.context, group->fid.context);
}

struct team join_again(struct team team)
{
	static const fi_addr_t addresses[TEAM_MAX] = {0, 1, 2, 3, 4, 5, 6, 7, 8};

	for (size_t i = 0; i < team.size; i++)
		team.groups[i] = start_join(team.peers[i],
					    make_set(team.peers[i], addresses, team.size), false);
	for (size_t i = 0; i < team.size; i++)
		await_join(team.eqs[i], team.groups[i]);
	return team;
}

struct team make_team(size_t size)
{
	struct team team = {size};

	for (size_t i = 0; i < size; i++)
		team.peers[i] = open_member((struct options){0}, &team.eqs[i]);
	for (size_t i = 0; i < size * size; i++)
		assert_int_equal(
			insert_endpoint(team.peers[i / size]->av, team.peers[i % size]->ep),
			i % size);
	return join_again(team);
}

void give_up_member(struct peer *peer, fi_addr_t member)
{
	POST(try_send(peer->ep, member, MESSAGE(.flags = FI_DELIVERY_COMPLETE)));
	assert_int_not_equal(outcome(peer, SENT).entry.err, 0);
	for (; peer->early_count; peer->early_count--)
		assert_null(peer->early[peer->early_count - 1].entry.op_context);
}

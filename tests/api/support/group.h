/* Groups for collectives. */
#ifndef API_GROUP_H
#define API_GROUP_H

#include <rdma/fi_collective.h>

#include "tests/api/support/support.h"

#define TEAM_MAX 9

/* An enabled peer with FI_COLLECTIVE, whose event queue is returned in `eq`. */
struct peer *open_member(struct options options, struct fid_eq **eq);

/* An AV set of these addresses, which closes with the peer. */
struct fid_av_set *make_set(struct peer *peer, const fi_addr_t *addresses, size_t count);

/* Starts a join. The group closes with the peer. */
struct fid_mc *start_join(struct peer *peer, struct fid_av_set *set, bool local);
void await_join(struct fid_eq *eq, struct fid_mc *group);

/* Peers that have joined one group. In each address vector, a member's address is its number. */
struct team {
	size_t size;
	struct peer *peers[TEAM_MAX];
	struct fid_eq *eqs[TEAM_MAX];
	struct fid_mc *groups[TEAM_MAX];
};

struct team make_team(size_t size);
/* The same peers, in a further group. */
struct team join_again(struct team team);

/* Waits until the peer has given up a member that has gone, and takes the entry for lost messages.
 */
void give_up_member(struct peer *peer, fi_addr_t member);

#endif

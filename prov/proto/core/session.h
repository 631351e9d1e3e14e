/*
 * A session: the time for which two endpoints keep each other's frames and operations. It begins
 * with a connection. If that replays, the session outlives it and goes on over the next.
 */
#ifndef OL_PROTO_CORE_SESSION_H
#define OL_PROTO_CORE_SESSION_H

#include "proto/core/path.h"

struct ol_session {
	struct ol_replay replay;
	uint32_t id; /* the token of its first connection; 0: there is no session */
	uint32_t remote_id;
	/* Messages that the connection's present `stats` do not count. */
	uint32_t earlier_sent;
	uint32_t earlier_received;
	bool established; /* a frame has come */
	bool replays;
	bool doubtful;	      /* the last channel did not confirm all the messages in `replay` */
	bool has_asked_rkeys; /* the peer has, since this side last revoked them */
	uint8_t allowed;      /* a bit for each link that the peer's settings allow */
	uint8_t home;	      /* the link that the session belongs on */
};

/* A session has this from its first trouble with a path. cm/failover.c keeps it. */
struct ol_recovery {
	struct ol_peer *peer;
	struct ol_list node;	  /* in the endpoint's displaced peers */
	struct ol_path last;	  /* of the last connection that was ready */
	struct ol_path preferred; /* the next handshake asks over its rails first */
	bool planned;		  /* the last connection was given up for a better path */
	char cause[96];		  /* of the last break */
	uint64_t broken_at;	  /* since when no frame has got through */
	uint64_t ready_at;
	uint32_t first_saved; /* the oldest frame that the last connection had to send again */
	uint8_t strikes;      /* connections in a row that broke without getting it through */

	/* Answers to the HELLOs that a ready connection sends over other paths. */
	struct ol_path found;
	bool has_found;
	bool own_path_answers;
	uint8_t answers; /* in a row, over a better path */
	uint8_t flaps;	 /* returns in a row that did not last */
	uint64_t returned_at;
	uint64_t probe_at;
};

#endif

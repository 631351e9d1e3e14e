/*
 * Two real pipes joined by a simulated link, under a virtual clock. Everything follows from the
 * seed. Each end sends numbered frames, and tallies what it is given.
 */
#ifndef TESTS_STAGE_WORLD_H
#define TESTS_STAGE_WORLD_H

#include "stage/pipe.h"

/* Chances are in percent. */
struct path {
	unsigned gives;
	uint32_t frame_max;
	unsigned loss;
	unsigned duplication;
	unsigned reordering;
	unsigned damage;
	unsigned refusal; /* of reserve */
	bool lends;
	uint64_t latency;
	uint64_t byte_time;  /* nanoseconds; 0: no limit on the rate */
	uint64_t queue_time; /* with such a limit, a packet that would wait longer is dropped */
	uint64_t mark_time;  /* and, unless this is 0, one that would wait longer gets ECN's mark */
};

struct tally {
	unsigned distinct;
	unsigned repeats;
	unsigned forbidden_repeats; /* of frames that were not sent as repeatable */
	unsigned late;		    /* first came after a later one */
	unsigned damaged;
};

struct end {
	struct world *world;
	struct end *peer;
	struct ol_progress progress;
	struct ol_stats_endpoint stats;
	struct ol_pipeline_config config;
	struct ol_pipeline *pipeline;
	struct ol_channel link;
	struct ol_channel *top;
	struct ol_replay replay;
	int failure;

	/* Set by a test. */
	unsigned frames;     /* to send */
	uint32_t length;     /* of each; 0: mixed */
	bool answers;	     /* never sends more frames than it has received */
	bool asks;	     /* nor more than one beyond that */
	bool sleeps;	     /* only an urgent packet or a timer makes it look at its link */
	uint64_t away_until; /* does nothing before then */

	unsigned sent;
	struct tally got;
	unsigned loans;	  /* frames that the pipe borrowed */
	unsigned packets; /* given to the link */
	unsigned dropped; /* by a full queue */
	size_t packet_bytes;
	size_t longest_packet;
	unsigned backlog; /* packets on their way here */
	unsigned most_backlog;

	/* Private to world.c. */
	struct ol_list inbound;
	struct ol_list lent;
	uint64_t wire_free_at;
	uint8_t *arrivals;
	unsigned newest;
	_Alignas(4) uint8_t room[64 * OL_KIB];
};

struct world {
	uint64_t seed;
	uint64_t random;
	uint64_t trace; /* a hash of every packet and its time */
	struct path path;
	struct end ends[2];
};

extern uint64_t world_now;

/* Less than `limit`. */
uint32_t world_draw(uint64_t *random, uint32_t limit);

/* The texts are FI_ONLOAD_PIPELINE's. Sequence numbers start just short of wrapping. */
struct world *world_open(uint64_t seed, const struct path *path, const char *first,
			 const char *second);

/* Returns the bytes of buffers that were never put back, or are still reported. */
size_t world_close(struct world *world);

/* Hands an end a packet, as its link would. */
void world_inject(struct end *end, const void *packet, size_t length);

/* Until nothing more can happen, which gives true, or for this long. */
bool world_run(struct world *world, uint64_t duration);

#endif

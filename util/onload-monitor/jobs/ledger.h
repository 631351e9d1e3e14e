/*
 * What jobs have done: job, rank, and flow to a peer. Counts only grow, and outlive the processes
 * that made them. All text in here has been cleaned.
 */
#ifndef ONLOAD_MONITOR_LEDGER_H
#define ONLOAD_MONITOR_LEDGER_H

#include <sys/types.h>
#include <uthash.h>

#include "base/settings.h"
#include "mpi/profile/layout.h"
#include "util/onload-monitor/support.h"

#define JOB_KEY_MAX (USER_NAME_MAX + OL_STATS_NAME_MAX)

/* The body may not remove `item`. */
#define for_each_item(type, item, table)                                                           \
	for (__typeof__(type) *(item) = (table); (item); (item) = (item)->hh.next)

/* One end of some traffic. */
struct place {
	char host[OL_STATS_HOST_MAX];
	int32_t rank; /* -1: unknown, or all the ranks of the host */
	uint32_t lid; /* 0: not on InfiniBand */
};

/* Bytes a second. Reads pull data against the direction of their request; all else pushes it. */
struct pace {
	double pushed;
	double pulled;
};

struct flow_key {
	struct place peer;
	uint32_t local_lid;
	uint32_t link;
};

struct flow {
	struct flow_key key;
	struct ol_stats_totals totals;
	struct pace tx_pace;
	struct pace rx_pace;
	uint64_t incarnation; /* of the peer's endpoint that was active last */
	UT_hash_handle hh;
};

/* Nothing but uint64_t counters, so that they can be added up as an array. */
struct counters {
	struct ol_stats_totals links[OL_STATS_LINKS];
	uint64_t sizes[OL_STATS_SIZES];
	uint64_t fallbacks[OL_FALLBACKS];
	uint64_t resends;
	uint64_t stalls;
	uint64_t peer_failures;
	uint64_t frames_by_engine;
	uint64_t frames_by_caller;
	uint64_t engine_wakeups;
	uint64_t collectives;
	uint64_t collective_failures;
	struct profile_counts functions[PROFILE_FUNCTION_COUNT];
};

#define WORDS_OF(object) (sizeof(object) / sizeof(uint64_t))

/* Bytes sent and received, by rail. The first empty name ends the list. */
struct rails {
	struct rail {
		char name[48];
		uint64_t bytes;
	} each[2 * OL_STATS_RAILS];
};

#define for_each_rail(rail, rails)                                                                 \
	for (const struct rail *(rail) = (rails)->each;                                            \
	     (rail) < (rails)->each + ol_count_of((rails)->each) && *(rail)->name; (rail)++)

#define WAITING_TEXT_MAX 128

/* Why a rank does not go on. */
struct wait {
	double seconds;		     /* with no message passing; 0: it does not wait */
	bool in_call;		     /* the present MPI call is what blocks */
	bool collective;	     /* so the fault lies with a rank that is not in it */
	char text[WAITING_TEXT_MAX]; /* what for; may be empty */
};

/* What holds at the latest sample, summed over the processes that still run. */
struct levels {
	unsigned processes;
	double tx_rate;
	double rx_rate;
	uint64_t buffer_bytes;
	uint64_t pinned_bytes;
	uint64_t posted_receives;
	uint64_t unexpected_messages;
	uint64_t unexpected_bytes;
	uint64_t pending_operations;
	uint64_t displaced_peers;
	unsigned waiting_count;
	struct ol_stats_waiting waiting[OL_STATS_WAITING]; /* the most telling first */
	uint64_t call_entered_at;			   /* 0: in no MPI call */
	enum profile_function call;
	struct profile_envelope envelope;
	unsigned endpoint_count;
	uint64_t endpoints[8]; /* the incarnations of its first ones */
	struct wait wait;
};

struct rank_key {
	char host[OL_STATS_HOST_MAX];
	int32_t number; /* -1: unknown */
	int32_t pid;	/* tells ranks of unknown number apart; otherwise 0 */
};

/* In a ledger read from Prometheus, one of these stands for all of a job's ranks on a host. */
struct rank {
	struct rank_key key;
	struct job *job;
	pid_t pid;
	int engine_cpu;
	char device[64];
	unsigned device_port;
	bool incomplete;   /* some peers were left out, at a limit */
	uint64_t moved_at; /* monotonic nanoseconds: when a message was last seen to pass */
	uint64_t lost_peer_at;
	struct counters counters;
	struct rails rails;
	struct levels levels;
	struct flow *flows;
	struct source *sources; /* the files that still feed it */
	bool heard;		/* in a cluster: its monitor answers */
	bool unknown;		/* in a cluster: it was running when last heard of */
	bool changed;		/* since it was last saved */
	unsigned saved_round;
	UT_hash_handle hh;
};

struct job {
	char key[JOB_KEY_MAX]; /* user/id: nobody can add to another's job by taking its id */
	char user[USER_NAME_MAX];
	char id[OL_STATS_NAME_MAX];
	char name[OL_STATS_NAME_MAX];
	char launcher[16];
	int32_t size;
	double started; /* wall clock */
	double ended;	/* 0: running */
	bool partial;	/* processes ended while no monitor ran, so their last counts are missing */
	bool archived;
	uid_t owner;
	int64_t record;	  /* its row in the history; 0: none */
	unsigned sources; /* files that still feed it */
	struct account *account;
	struct rank *ranks;
	UT_hash_handle hh;
};

struct ledger {
	bool by_node;
	bool incomplete;     /* some flows were left out, at a limit */
	uint64_t sampled_at; /* monotonic nanoseconds */
	struct job *jobs;
};

extern const char *const link_names[OL_STATS_LINKS];
extern const char *const class_names[OL_CLASSES];
extern const char *const fallback_names[OL_FALLBACKS];
extern const char *const group_names[PROFILE_GROUPS];

struct mpi_function {
	const char *name;
	enum profile_group group;
};

extern const struct mpi_function mpi_functions[PROFILE_FUNCTION_COUNT];

/* Returns `key`. The texts need not be clean, and `id` may fill OL_STATS_NAME_MAX bytes. */
const char *job_key(char key[JOB_KEY_MAX], const char *user, const char *id);

struct job *ledger_find(const struct ledger *ledger, const char *key);

/* These three add what they do not find. */
struct job *ledger_job(struct ledger *ledger, const char *user, const char *id);
struct rank *job_rank(struct job *job, const struct rank_key *key);
struct flow *rank_flow(struct rank *rank, const struct flow_key *key);

struct rank *job_find_rank(const struct job *job, const struct rank_key *key);
struct flow *rank_find_flow(const struct rank *rank, const struct flow_key *key);
bool job_is_incomplete(const struct ledger *ledger, const struct job *job);
void job_sort_ranks(struct job *job);
void job_clear_levels(struct job *job);
void ledger_remove(struct ledger *ledger, struct job *job);
void ledger_clear(struct ledger *ledger);

/* Adds a rank's counters and levels to a sum, and keeps the longest time waited. */
void add_rank(struct counters *counters, struct levels *levels, const struct rank *rank);

/* The count of the rail with this name, which need not be clean. NULL if there is no room for it.
 */
uint64_t *rail_bytes(struct rails *rails, const char *name);
void add_rail_bytes(struct rails *rails, const char *name, uint64_t bytes);

/* Over all links. */
struct ol_stats_totals total_traffic(const struct counters *counters);

void sum_groups(const struct counters *counters, struct profile_counts groups[PROFILE_GROUPS]);

uint64_t pushed_bytes(const struct ol_stats_flow flows[OL_CLASSES]);

/* Seconds from a monotonic time to the ledger's sample; never negative. */
double ledger_age(const struct ledger *ledger, uint64_t time);

#endif

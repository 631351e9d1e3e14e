#include "util/onload-monitor/jobs/ledger.h"

#include "base/clock.h"
#include "stats/sum.h"

const char *const link_names[OL_STATS_LINKS] = OL_STATS_LINK_NAMES;
const char *const class_names[OL_CLASSES] = {"message", "tagged", "read", "write", "atomic"};
const char *const fallback_names[OL_FALLBACKS] = {"link",	 "no_cross_copy", "no_pin",
						  "queue_pairs", "fail_over",	  "return"};
const char *const group_names[PROFILE_GROUPS] = {"point_to_point", "collective", "one_sided",
						 "other"};

#define DESCRIBE(name, group, arguments, bytes) {"MPI_" #name, PROFILE_##group},
const struct mpi_function mpi_functions[PROFILE_FUNCTION_COUNT] = {PROFILE_FUNCTIONS(DESCRIBE)};

const char *job_key(char key[JOB_KEY_MAX], const char *user, const char *id)
{
	clean_text(key, USER_NAME_MAX, user, USER_NAME_MAX);
	const size_t length = strlen(key);
	key[length] = '/';
	clean_text(key + length + 1, OL_STATS_NAME_MAX, id, OL_STATS_NAME_MAX);
	return key;
}

struct job *ledger_find(const struct ledger *ledger, const char *key)
{
	struct job *job;

	HASH_FIND_STR(ledger->jobs, key, job);
	return job;
}

struct job *ledger_job(struct ledger *ledger, const char *user, const char *id)
{
	struct job named = {.size = -1};

	clean_text(named.user, sizeof(named.user), user, sizeof(named.user));
	clean_text(named.id, sizeof(named.id), id, sizeof(named.id));
	struct job *job = ledger_find(ledger, job_key(named.key, user, id));
	if (!job) {
		job = duplicate(&named, 1, sizeof(*job));
		HASH_ADD_STR(ledger->jobs, key, job);
	}
	return job;
}

struct rank *job_find_rank(const struct job *job, const struct rank_key *key)
{
	struct rank *rank;

	HASH_FIND(hh, job->ranks, key, sizeof(*key), rank);
	return rank;
}

struct rank *job_rank(struct job *job, const struct rank_key *key)
{
	struct rank *rank = job_find_rank(job, key);

	if (!rank) {
		rank = allocate(1, sizeof(*rank));
		rank->key = *key;
		rank->job = job;
		rank->engine_cpu = -1;
		HASH_ADD(hh, job->ranks, key, sizeof(*key), rank);
	}
	return rank;
}

struct flow *rank_find_flow(const struct rank *rank, const struct flow_key *key)
{
	struct flow *flow;

	HASH_FIND(hh, rank->flows, key, sizeof(*key), flow);
	return flow;
}

struct flow *rank_flow(struct rank *rank, const struct flow_key *key)
{
	struct flow *flow = rank_find_flow(rank, key);

	if (!flow) {
		flow = allocate(1, sizeof(*flow));
		flow->key = *key;
		HASH_ADD(hh, rank->flows, key, sizeof(*key), flow);
	}
	return flow;
}

bool job_is_incomplete(const struct ledger *ledger, const struct job *job)
{
	for_each_item(const struct rank, rank, job->ranks)
		if (rank->incomplete)
			return true;
	return ledger->incomplete;
}

static int compare_ranks(const struct rank *a, const struct rank *b)
{
	if (a->key.number != b->key.number)
		return a->key.number < b->key.number ? -1 : 1;
	return strverscmp(a->key.host, b->key.host);
}

void job_sort_ranks(struct job *job)
{
	HASH_SORT(job->ranks, compare_ranks);
}

void job_clear_levels(struct job *job)
{
	for_each_item(struct rank, rank, job->ranks) {
		rank->levels = (struct levels){0};
		for_each_item(struct flow, flow, rank->flows)
			flow->tx_pace = flow->rx_pace = (struct pace){0};
	}
}

static void free_rank(struct rank *rank)
{
	struct flow *flow = rank->flows;

	HASH_CLEAR(hh, rank->flows);
	for (struct flow *next; flow; flow = next) {
		next = flow->hh.next;
		free(flow);
	}
	free(rank);
}

static void free_job(struct job *job)
{
	struct rank *rank = job->ranks;

	HASH_CLEAR(hh, job->ranks);
	for (struct rank *next; rank; rank = next) {
		next = rank->hh.next;
		free_rank(rank);
	}
	free(job);
}

void ledger_remove(struct ledger *ledger, struct job *job)
{
	HASH_DEL(ledger->jobs, job);
	free_job(job);
}

void ledger_clear(struct ledger *ledger)
{
	struct job *job = ledger->jobs;

	HASH_CLEAR(hh, ledger->jobs);
	for (struct job *next; job; job = next) {
		next = job->hh.next;
		free_job(job);
	}
}

void add_rank(struct counters *counters, struct levels *levels, const struct rank *rank)
{
	const uint64_t *words = (const uint64_t *)&rank->counters;

	for (size_t i = 0; i < WORDS_OF(*counters); i++)
		((uint64_t *)counters)[i] += words[i];
	levels->processes += rank->levels.processes;
	levels->tx_rate += rank->levels.tx_rate;
	levels->rx_rate += rank->levels.rx_rate;
	levels->buffer_bytes += rank->levels.buffer_bytes;
	levels->pinned_bytes += rank->levels.pinned_bytes;
	levels->posted_receives += rank->levels.posted_receives;
	levels->unexpected_messages += rank->levels.unexpected_messages;
	levels->unexpected_bytes += rank->levels.unexpected_bytes;
	levels->pending_operations += rank->levels.pending_operations;
	levels->displaced_peers += rank->levels.displaced_peers;
	levels->wait.seconds = fmax(levels->wait.seconds, rank->levels.wait.seconds);
}

uint64_t *rail_bytes(struct rails *rails, const char *name)
{
	char clean[sizeof(rails->each->name)];

	clean_text(clean, sizeof(clean), name, sizeof(clean));
	for (struct rail *rail = rails->each;
	     *clean && rail < rails->each + ol_count_of(rails->each); rail++) {
		if (!*rail->name)
			memcpy(rail->name, clean, strlen(clean));
		if (!strcmp(rail->name, clean))
			return &rail->bytes;
	}
	return NULL;
}

void add_rail_bytes(struct rails *rails, const char *name, uint64_t bytes)
{
	uint64_t *count = rail_bytes(rails, name);

	if (count)
		*count += bytes;
}

struct ol_stats_totals total_traffic(const struct counters *counters)
{
	struct ol_stats_totals sum = {0};

	for (unsigned link = 0; link < OL_STATS_LINKS; link++)
		ol_stats_add_totals(&sum, &counters->links[link]);
	return sum;
}

void sum_groups(const struct counters *counters, struct profile_counts groups[PROFILE_GROUPS])
{
	memset(groups, 0, PROFILE_GROUPS * sizeof(*groups));
	for (unsigned i = 0; i < PROFILE_FUNCTION_COUNT; i++) {
		struct profile_counts *group = &groups[mpi_functions[i].group];

		group->calls += counters->functions[i].calls;
		group->bytes += counters->functions[i].bytes;
		group->nanoseconds += counters->functions[i].nanoseconds;
	}
}

uint64_t pushed_bytes(const struct ol_stats_flow flows[OL_CLASSES])
{
	return ol_stats_all_classes(flows).bytes - flows[OL_CLASS_READ].bytes;
}

double ledger_age(const struct ledger *ledger, uint64_t time)
{
	return time < ledger->sampled_at ? (double)(ledger->sampled_at - time) / OL_SECOND : 0;
}

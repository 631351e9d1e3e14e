#include "util/onload-monitor/checkpoint.h"

#include <stdio.h>

#include "util/onload-monitor/history/history.h"
#include "util/onload-monitor/jobs/describe.h"
#include "util/onload-monitor/jobs/saved.h"

/* Spent on saving ranks at each sample, since the monitor shares its node with them. */
#define SAVING_SECONDS 0.02

/* A job's peers are kept only if the history allows this much for each: 16 times what they take. */
#define HISTORY_BYTES_PER_PEER 4096

/* A scheduler may give an id to another job in the end. */
#define STEPS_APART_MAX (30 * 86400)

#define RUN_KEY_MAX (JOB_KEY_MAX + 32)
#define PART_MAX (OL_STATS_HOST_MAX + 32)

/* Launchers use their ids again, so a run is known by its start too. */
static const char *run_key(const struct job *job, char key[RUN_KEY_MAX])
{
	snprintf(key, RUN_KEY_MAX, "%s@%.3f", job->key, job->started);
	return key;
}

static const char *part_of(const struct rank_key *key, char part[PART_MAX])
{
	snprintf(part, PART_MAX, "%d/%d/%s", key->number, key->pid, key->host);
	return part;
}

static void resume(struct monitor *monitor, struct job *job)
{
	char key[RUN_KEY_MAX];
	json_t *ranks = history_load(monitor->history, STATE_RANK, run_key(job, key), NULL);
	size_t index;
	json_t *rank;

	json_array_foreach(ranks, index, rank)
		load_sources(load_rank(job, rank), rank);
	json_decref(ranks);
	/* The monitor was killed before any rank had its turn. */
	job->partial |= !job->ranks;
	sampler_resume(&monitor->sampler, job);
}

static bool has_all_ranks(struct monitor *monitor, const struct job *job, const json_t *view)
{
	char key[RUN_KEY_MAX];

	return history_count(monitor->history, STATE_RANK, run_key(job, key)) ==
	       json_array_size(json_object_get(view, "ranks"));
}

/* Only a scheduler's job has steps. A record whose ranks are gone stays as it is. */
static void recall(void *context, const char *key, uid_t owner)
{
	struct monitor *monitor = context;
	int64_t row;
	json_t *view = history_find(monitor->history, RECORD_JOB, key, wall_seconds(), &row);
	const char *launcher = json_text(view, "launcher");

	if ((!strcmp(launcher, "slurm") || !strcmp(launcher, "pbs")) &&
	    wall_seconds() - json_number_at(view, "ended") < STEPS_APART_MAX) {
		struct job *job = load_job(&monitor->sampler.ledger, view);

		job->owner = owner;
		job->record = row;
		if (has_all_ranks(monitor, job, view))
			resume(monitor, job);
		else
			ledger_remove(&monitor->sampler.ledger, job);
	}
	json_decref(view);
}

void checkpoint_restore(struct monitor *monitor)
{
	json_t *running = history_load(monitor->history, STATE_JOB, NULL, NULL);
	size_t index;
	json_t *saved;

	json_array_foreach(running, index, saved)
		resume(monitor, load_job(&monitor->sampler.ledger, saved));
	json_decref(running);
	monitor->round_is_over = true;
	monitor->sampler.recall = recall;
	monitor->sampler.context = monitor;
}

static bool has_room_for_peers(const struct monitor *monitor, const struct job *job)
{
	size_t peers = 0;

	for_each_item(const struct rank, rank, job->ranks)
		peers += HASH_COUNT(rank->flows);
	return peers <= monitor->options.history_bytes / HISTORY_BYTES_PER_PEER;
}

static void write_rank(struct monitor *monitor, struct rank *rank, bool with_peers)
{
	char key[RUN_KEY_MAX];
	char part[PART_MAX];

	history_save(monitor->history, STATE_RANK, run_key(rank->job, key),
		     part_of(&rank->key, part), save_rank(rank, with_peers));
	rank->changed = false;
	rank->saved_round = monitor->saving_round;
}

/* The record of a job's earlier steps gives way to the whole. */
static void forget_record(struct monitor *monitor, struct job *job)
{
	if (job->record)
		history_forget(monitor->history, job->record, job->key);
	job->record = 0;
}

/* A round saves each rank at most once, and may take several samples. False if time ran out. */
static bool continue_round(struct monitor *monitor, double deadline)
{
	for_each_item(struct job, job, monitor->sampler.ledger.jobs) {
		const bool with_peers = has_room_for_peers(monitor, job);

		for_each_item(struct rank, rank, job->sources ? job->ranks : NULL) {
			if (!rank->changed || rank->saved_round == monitor->saving_round)
				continue;
			write_rank(monitor, rank, with_peers);
			if (steady_seconds() > deadline)
				return false;
		}
	}
	return true;
}

void checkpoint_running(struct monitor *monitor, bool all)
{
	for_each_item(struct job, job, monitor->sampler.ledger.jobs) {
		if (job->sources) {
			forget_record(monitor, job);
			history_save(monitor->history, STATE_JOB, job->key, "", save_job(job));
		}
	}
	if (all || monitor->round_is_over)
		monitor->saving_round++;
	monitor->round_is_over =
		continue_round(monitor, all ? INFINITY : steady_seconds() + SAVING_SECONDS);
}

void checkpoint_ended(struct monitor *monitor, struct job *job)
{
	const bool with_peers = has_room_for_peers(monitor, job);

	forget_record(monitor, job);
	history_drop(monitor->history, STATE_JOB, job->key);
	for_each_item(struct rank, rank, job->ranks)
		write_rank(monitor, rank, with_peers);
}

json_t *checkpoint_view_rank(struct monitor *monitor, const json_t *job_view,
			     const json_t *rank_view)
{
	const struct rank_key wanted = load_rank_key(rank_view);
	struct ledger ledger = {0};
	struct job *job = load_job(&ledger, job_view);
	char key[RUN_KEY_MAX];
	char part[PART_MAX];
	json_t *found = history_load(monitor->history, STATE_RANK, run_key(job, key),
				     part_of(&wanted, part));
	json_t *view =
		json_array_size(found)
			? describe_rank(&ledger, load_rank(job, json_array_get(found, 0)), FULL)
			: NULL;

	json_decref(found);
	ledger_clear(&ledger);
	return view;
}

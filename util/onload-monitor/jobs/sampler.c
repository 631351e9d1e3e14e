#include "util/onload-monitor/jobs/sampler.h"

#include <sys/resource.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"
#include "util/onload-monitor/jobs/source.h"
#include "util/onload-monitor/jobs/waits.h"

/*
 * Memory is budgeted in records of about 300 bytes: a peer's slot or a flow. The whole has a
 * budget too, since one person may have many user ids.
 */
#define RECORDS_PER_USER ((size_t)1 << 19)
#define RECORDS_IN_ALL (4 * RECORDS_PER_USER)
#define RECORDS_PER_RANK 128
#define RECORDS_PER_SOURCE 64

/* Kept for the page, the history and the fabric. */
#define SPARE_DESCRIPTORS 256

/* A file found in /proc may still be on its way to the socket when its writer ends. */
#define ENDED_SOURCE_KEPT (10 * OL_SECOND)

struct account {
	uid_t uid;
	char name[USER_NAME_MAX];
	size_t records;
	UT_hash_handle hh;
};

static rlim_t descriptor_limit;

void sampler_init(struct sampler *sampler)
{
	struct rlimit limit = {0};

	*sampler = (struct sampler){.started = wall_seconds()};
	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	descriptor_limit = limit.rlim_cur;
}

static struct account *account_of(struct sampler *sampler, uid_t uid)
{
	struct account *account;

	HASH_FIND(hh, sampler->accounts, &uid, sizeof(uid), account);
	if (account)
		return account;
	account = allocate(1, sizeof(*account));
	account->uid = uid;
	name_user(account->name, uid);
	HASH_ADD(hh, sampler->accounts, uid, sizeof(uid), account);
	return account;
}

static size_t records_left(const struct sampler *sampler, const struct account *account)
{
	size_t all = 0;

	for_each_item(const struct account, each, sampler->accounts)
		all += each->records;
	return ol_min(RECORDS_PER_USER - account->records, RECORDS_IN_ALL - all);
}

static struct rank *enter_rank(struct ledger *ledger, struct account *account,
			       const struct ol_stats_preamble *preamble, pid_t pid)
{
	const struct ol_identity *identity = &preamble->identity;
	struct job *job = ledger_job(ledger, account->name, identity->job);
	struct rank_key key = {.number = identity->rank};

	if (!job->account) {
		const uint64_t now = ol_now();

		job->account = account;
		job->owner = account->uid;
		job->started = wall_seconds() -
			       (double)(now - ol_min(preamble->started_at, now)) / OL_SECOND;
		clean_text(job->name, sizeof(job->name), identity->job_name,
			   sizeof(identity->job_name));
		clean_text(job->launcher, sizeof(job->launcher), identity->launcher,
			   sizeof(identity->launcher));
	}
	if (identity->size > job->size)
		job->size = identity->size;
	job->ended = 0;
	job->archived = false;
	job->sources++;

	if (key.number < 0)
		key = (struct rank_key){.number = -1, .pid = pid};
	clean_text(key.host, sizeof(key.host), identity->host, sizeof(identity->host));
	struct rank *rank = job_find_rank(job, &key);
	if (!rank) {
		account->records += RECORDS_PER_RANK;
		rank = job_rank(job, &key);
	}
	rank->pid = pid;
	return rank;
}

static void end_source(struct source *source)
{
	struct rank *rank = source->rank;
	struct job *job = rank->job;

	if (source->file.fd >= 0)
		close(source->file.fd);
	else
		job->partial = true;
	free(source->slots);
	job->account->records -= source->slot_count;
	LL_DELETE(rank->sources, source);
	rank->changed = true;
	source->rank = NULL;
	/* A job that has ended unseen keeps the time when it was last seen. */
	if (!--job->sources && job->ended <= 0)
		job->ended = wall_seconds();
}

static void remove_source(struct sampler *sampler, struct source *source)
{
	account_of(sampler, source->file.owner)->records -= RECORDS_PER_SOURCE;
	HASH_DEL(sampler->sources, source);
	free(source);
}

static bool is_awaited(const struct source *source)
{
	return source->rank && source->file.fd < 0;
}

/* False if the file is another one with the same inode, as after a reboot. */
static bool resume_source(struct sampler *sampler, struct source *source,
			  const struct published *file, uint64_t started_at)
{
	if (source->started_at != started_at || source->file.owner != file->owner) {
		end_source(source);
		remove_source(sampler, source);
		return false;
	}
	source->file = *file;
	source->rank->job->ended = 0;
	return true;
}

static void recall_job(struct sampler *sampler, struct account *account, const char *id)
{
	char key[JOB_KEY_MAX];

	if (!sampler->recall || ledger_find(&sampler->ledger, job_key(key, account->name, id)))
		return;
	/* The rank that is about to join keeps its room. */
	account->records += RECORDS_PER_RANK;
	sampler->recall(sampler->context, key, account->uid);
	account->records -= RECORDS_PER_RANK;
}

static bool add_source(struct sampler *sampler, const struct published *file)
{
	struct ol_stats_preamble preamble;
	struct source *source;

	HASH_FIND(hh, sampler->sources, &file->inode, sizeof(file->inode), source);
	if (source && !is_awaited(source))
		return false;
	/* Without a magic number the writer has not finished, and the file will be seen again. */
	if (pread(file->fd, &preamble, sizeof(preamble), 0) != sizeof(preamble) || !preamble.magic)
		return false;
	if (source && resume_source(sampler, source, file, preamble.started_at))
		return true;

	struct account *account = account_of(sampler, file->owner);
	if ((preamble.magic != OL_STATS_MAGIC && preamble.magic != PROFILE_MAGIC) ||
	    preamble.version != OL_STATS_VERSION ||
	    (rlim_t)file->fd + SPARE_DESCRIPTORS > descriptor_limit ||
	    records_left(sampler, account) < RECORDS_PER_RANK + RECORDS_PER_SOURCE) {
		sampler->refused++;
		return false;
	}
	account->records += RECORDS_PER_SOURCE;
	recall_job(sampler, account, preamble.identity.job);
	source = allocate(1, sizeof(*source));
	source->file = *file;
	source->is_profile = preamble.magic == PROFILE_MAGIC;
	source->started_at = preamble.started_at;
	source->rank = enter_rank(&sampler->ledger, account, &preamble, file->pid);
	source->rank->changed = true;
	LL_PREPEND(source->rank->sources, source);
	HASH_ADD(hh, sampler->sources, file.inode, sizeof(file->inode), source);
	return true;
}

void sampler_adopt(void *context, const struct published *file)
{
	if (!add_source(context, file))
		close(file->fd);
}

void sampler_resume(struct sampler *sampler, struct job *job)
{
	struct account *account = account_of(sampler, job->owner);
	struct source *source;
	struct source *next;
	size_t records = 0;

	for_each_item(const struct rank, rank, job->ranks) {
		records += RECORDS_PER_RANK + HASH_COUNT(rank->flows);
		LL_FOREACH(rank->sources, source)
			records += RECORDS_PER_SOURCE + source->slot_count;
	}
	const bool fits = records <= records_left(sampler, account);
	for_each_item(const struct rank, rank, job->ranks) {
		LL_FOREACH_SAFE(rank->sources, source, next) {
			if (fits) {
				HASH_ADD(hh, sampler->sources, file.inode,
					 sizeof(source->file.inode), source);
				job->sources++;
			} else {
				free(source->slots);
				free(source);
			}
		}
	}
	if (!fits) {
		ledger_remove(&sampler->ledger, job);
		return;
	}
	job->account = account;
	account->records += records;
}

static void sample_source(struct sampler *sampler, struct source *source, uint64_t now)
{
	const uint64_t previous = sampler->ledger.sampled_at;
	struct rank *rank = source->rank;
	struct account *account = rank->job->account;
	const size_t allowed = records_left(sampler, account);
	/* Counts that a process had before we found it are not of this interval. */
	const bool timed = previous && (source->read_at || source->started_at >= previous);
	struct reading reading = {
		.now = now,
		.per_second = timed ? (double)OL_SECOND / (double)(now - previous) : UNKNOWN,
		/* Asked first, so that the last reading has the final counts. */
		.running = files_writer(source->file.fd) >= 0,
		.records_left = allowed,
	};

	source_read(source, &reading);
	account->records += allowed - reading.records_left;
	if (reading.running)
		rank->levels.processes = 1;
	else
		end_source(source);
}

void sampler_sample(struct sampler *sampler)
{
	const uint64_t now = ol_now();
	struct source *source;
	struct source *next;

	for_each_item(struct job, job, sampler->ledger.jobs) {
		job_sort_ranks(job);
		job_clear_levels(job);
	}
	HASH_ITER(hh, sampler->sources, source, next) {
		if (is_awaited(source))
			end_source(source);
		else if (source->rank)
			sample_source(sampler, source, now);
		else if (now - source->read_at > ENDED_SOURCE_KEPT)
			remove_source(sampler, source);
	}
	sampler->ledger.sampled_at = now;
	for_each_item(struct job, job, sampler->ledger.jobs)
		waits_explain(&sampler->ledger, job);
}

void sampler_expire(struct sampler *sampler, double seconds)
{
	const double oldest = wall_seconds() - seconds;
	struct job *job;
	struct job *next;

	HASH_ITER(hh, sampler->ledger.jobs, job, next) {
		const bool crowded = records_left(sampler, job->account) < RECORDS_PER_USER / 2;

		if (job->sources ||
		    (job->ended > oldest && job->ended > sampler->started && !crowded))
			continue;
		for_each_item(const struct rank, rank, job->ranks)
			job->account->records -= RECORDS_PER_RANK + HASH_COUNT(rank->flows);
		ledger_remove(&sampler->ledger, job);
	}
}

void sampler_close(struct sampler *sampler)
{
	struct source *source = sampler->sources;
	struct account *account = sampler->accounts;

	HASH_CLEAR(hh, sampler->sources);
	for (struct source *next; source; source = next) {
		next = source->hh.next;
		if (source->rank)
			end_source(source);
		free(source);
	}
	HASH_CLEAR(hh, sampler->accounts);
	for (struct account *next; account; account = next) {
		next = account->hh.next;
		free(account);
	}
	ledger_clear(&sampler->ledger);
}

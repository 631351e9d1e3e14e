#include "util/onload-monitor/jobs/saved.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <utlist.h>

#include "base/clock.h"
#include "util/onload-monitor/jobs/source.h"

/* A rank is saved in one piece, which must not take long. */
#define PEERS_MAX 8192

typedef char word_name[48];

#define TOTALS_WORDS WORDS_OF(struct ol_stats_totals)
#define COUNTERS_WORDS WORDS_OF(struct counters)

/* A name for each word of the two structures, in their order. */
static word_name totals_names[TOTALS_WORDS];
static word_name counters_names[COUNTERS_WORDS];

static const char *const single_names[] = {
	"resends",	    "stalls",	      "peer_failures", "frames_by_engine",
	"frames_by_caller", "engine_wakeups", "collectives",   "collective_failures"};

_Static_assert(TOTALS_WORDS == 4 * OL_CLASSES + 1 &&
		       COUNTERS_WORDS == OL_STATS_LINKS * TOTALS_WORDS + OL_STATS_SIZES +
						 OL_FALLBACKS + ol_count_of(single_names) +
						 3 * PROFILE_FUNCTION_COUNT,
	       "name_words must name every counter");

__attribute__((format(printf, 2, 3))) static void name_word(word_name **next, const char *format,
							    ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(*(*next)++, sizeof(word_name), format, arguments);
	va_end(arguments);
}

static void name_words(void)
{
	static const char *const of_call[] = {"calls", "bytes", "nanoseconds"};
	word_name *next = totals_names;

	for (unsigned i = 0; i < 4 * OL_CLASSES; i++)
		name_word(&next, "%s %s %s", i < 2 * OL_CLASSES ? "tx" : "rx",
			  class_names[i / 2 % OL_CLASSES], i % 2 ? "bytes" : "messages");
	name_word(&next, "rdma");
	next = counters_names;
	for (unsigned i = 0; i < OL_STATS_LINKS * TOTALS_WORDS; i++)
		name_word(&next, "%s %s", link_names[i / TOTALS_WORDS],
			  totals_names[i % TOTALS_WORDS]);
	for (unsigned i = 0; i < OL_STATS_SIZES; i++)
		name_word(&next, "size %u", i);
	for (unsigned i = 0; i < OL_FALLBACKS; i++)
		name_word(&next, "fallback %s", fallback_names[i]);
	for (size_t i = 0; i < ol_count_of(single_names); i++)
		name_word(&next, "%s", single_names[i]);
	for (unsigned i = 0; i < 3 * PROFILE_FUNCTION_COUNT; i++)
		name_word(&next, "%s %s", mpi_functions[i / 3].name, of_call[i % 3]);
}

/* `count` tells the two structures apart. */
static const char *name_of(size_t word, size_t count)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, name_words);
	return count == TOTALS_WORDS ? totals_names[word] : counters_names[word];
}

static json_t *save_words(const void *structure, size_t count)
{
	const uint64_t *words = structure;
	json_t *saved = json_object();

	for (size_t i = 0; i < count; i++)
		if (words[i])
			json_object_set_new_nocheck(saved, name_of(i, count),
						    json_integer((json_int_t)words[i]));
	return saved;
}

static void load_words(void *structure, size_t count, const json_t *saved)
{
	uint64_t *words = structure;

	for (size_t i = 0; i < count; i++)
		words[i] = (uint64_t)json_integer_at(saved, name_of(i, count));
}

static json_t *save_rails(const struct rails *rails)
{
	json_t *saved = json_object();

	for_each_rail(rail, rails)
		json_add_count(saved, rail->name, rail->bytes);
	return saved;
}

static void load_rails(struct rails *rails, const json_t *saved)
{
	const char *name;
	json_t *bytes;

	*rails = (struct rails){0};
	json_object_foreach(json_object_get(saved, "rails"), name, bytes)
		add_rail_bytes(rails, name, (uint64_t)json_integer_value(bytes));
}

static void load_text(char *text, size_t size, const json_t *saved, const char *key)
{
	clean_text(text, size, json_text(saved, key), size);
}

/* The reverse of json_index. */
static int32_t load_index(const json_t *saved, const char *key)
{
	return json_is_integer(json_object_get(saved, key)) ? (int32_t)json_integer_at(saved, key)
							    : -1;
}

json_t *save_job(const struct job *job)
{
	return json_pack("{ss ss ss ss so sf sf sb sI}", "user", job->user, "id", job->id, "name",
			 job->name, "launcher", job->launcher, "size", json_index(job->size),
			 "started", job->started, "ended", wall_seconds(), "partial", job->partial,
			 "owner", (json_int_t)job->owner);
}

struct job *load_job(struct ledger *ledger, const json_t *saved)
{
	struct job *job = ledger_job(ledger, json_text(saved, "user"), json_text(saved, "id"));

	load_text(job->name, sizeof(job->name), saved, "name");
	load_text(job->launcher, sizeof(job->launcher), saved, "launcher");
	job->size = load_index(saved, "size");
	job->started = json_number_at(saved, "started");
	job->ended = json_number_at(saved, "ended");
	job->partial = json_is_true(json_object_get(saved, "partial"));
	job->owner = (uid_t)json_integer_at(saved, "owner");
	return job;
}

static json_t *save_flow(const struct flow *flow)
{
	const struct flow_key *key = &flow->key;

	return json_pack("[i s i i s o]", key->peer.rank, key->peer.host, (int)key->peer.lid,
			 (int)key->local_lid, link_names[key->link],
			 save_words(&flow->totals, TOTALS_WORDS));
}

static void load_flow(struct rank *rank, json_t *saved)
{
	struct flow_key key = {0};
	const char *host;
	const char *link;
	json_t *totals;

	if (json_unpack(saved, "[i s i i s o]", &key.peer.rank, &host, (int *)&key.peer.lid,
			(int *)&key.local_lid, &link, &totals))
		return;
	clean_text(key.peer.host, sizeof(key.peer.host), host, sizeof(key.peer.host));
	for (; key.link < OL_STATS_LINKS; key.link++)
		if (!strcmp(link, link_names[key.link]))
			load_words(&rank_flow(rank, &key)->totals, TOTALS_WORDS, totals);
}

static json_t *save_source(const struct source *source, bool with_peers)
{
	json_t *slots = json_array();

	for (uint32_t i = 0; with_peers && i < source->slot_count; i++)
		json_array_append_new(
			slots, json_pack("[I o]", (json_int_t)source->slots[i].serial,
					 save_words(&source->slots[i].entered, TOTALS_WORDS)));
	return json_pack("{sI sI sb so so so}", "inode", (json_int_t)source->file.inode,
			 "started_at", (json_int_t)source->started_at, "is_profile",
			 source->is_profile, "entered",
			 save_words(&source->entered, COUNTERS_WORDS), "slots", slots, "rails",
			 save_rails(&source->entered_rails));
}

static struct source *load_source(struct rank *rank, const json_t *saved)
{
	const json_t *slots = json_object_get(saved, "slots");
	struct source *source = allocate(1, sizeof(*source));

	source->file = (struct published){.fd = -1,
					  .owner = rank->job->owner,
					  .inode = (ino_t)json_integer_at(saved, "inode")};
	source->rank = rank;
	source->started_at = (uint64_t)json_integer_at(saved, "started_at");
	source->is_profile = json_is_true(json_object_get(saved, "is_profile"));
	load_words(&source->entered, COUNTERS_WORDS, json_object_get(saved, "entered"));
	load_rails(&source->entered_rails, saved);
	source->slot_count = (uint32_t)json_array_size(slots);
	source->slots = allocate(source->slot_count, sizeof(*source->slots));
	for (uint32_t i = 0; i < source->slot_count; i++) {
		const json_t *slot = json_array_get(slots, i);

		source->slots[i].serial = (uint64_t)json_integer_value(json_array_get(slot, 0));
		load_words(&source->slots[i].entered, TOTALS_WORDS, json_array_get(slot, 1));
	}
	return source;
}

static bool has_too_many_peers(const struct rank *rank)
{
	const struct source *source;
	size_t slots = 0;

	LL_FOREACH(rank->sources, source)
		slots += source->slot_count;
	return ol_max(slots, HASH_COUNT(rank->flows)) > PEERS_MAX;
}

json_t *save_rank(const struct rank *rank, bool has_room)
{
	const bool with_peers = has_room && !has_too_many_peers(rank);
	json_t *flows = json_array();
	json_t *sources = json_array();
	const struct source *source;

	for_each_item(const struct flow, flow, with_peers ? rank->flows : NULL)
		json_array_append_new(flows, save_flow(flow));
	LL_FOREACH(rank->sources, source)
		json_array_append_new(sources, save_source(source, with_peers));
	return json_pack(
		"{so ss si si ss si sb sf so so so so}", "rank", json_index(rank->key.number),
		"host", rank->key.host, "pid", rank->pid, "engine_cpu", rank->engine_cpu, "device",
		rank->device, "device_port", (int)rank->device_port, "incomplete",
		rank->incomplete || !with_peers, "lost_peer_at",
		rank->lost_peer_at ? steady_to_wall((double)rank->lost_peer_at / OL_SECOND) : 0.0,
		"counters", save_words(&rank->counters, COUNTERS_WORDS), "flows", flows, "sources",
		sources, "rails", save_rails(&rank->rails));
}

struct rank_key load_rank_key(const json_t *saved)
{
	struct rank_key key = {.number = load_index(saved, "rank")};

	if (key.number < 0)
		key.pid = (int32_t)json_integer_at(saved, "pid");
	load_text(key.host, sizeof(key.host), saved, "host");
	return key;
}

struct rank *load_rank(struct job *job, const json_t *saved)
{
	const struct rank_key key = load_rank_key(saved);
	const double lost_peer_at = json_number_at(saved, "lost_peer_at");
	struct rank *rank = job_rank(job, &key);
	size_t index;
	json_t *flow;

	rank->pid = (pid_t)json_integer_at(saved, "pid");
	rank->engine_cpu = load_index(saved, "engine_cpu");
	load_text(rank->device, sizeof(rank->device), saved, "device");
	rank->device_port = (unsigned)json_integer_at(saved, "device_port");
	rank->incomplete = json_is_true(json_object_get(saved, "incomplete"));
	rank->lost_peer_at =
		lost_peer_at > 0 ? (uint64_t)(wall_to_steady(lost_peer_at) * OL_SECOND) : 0;
	load_words(&rank->counters, COUNTERS_WORDS, json_object_get(saved, "counters"));
	load_rails(&rank->rails, saved);
	json_array_foreach(json_object_get(saved, "flows"), index, flow)
		load_flow(rank, flow);
	return rank;
}

void load_sources(struct rank *rank, const json_t *saved)
{
	size_t index;
	json_t *each;

	json_array_foreach(json_object_get(saved, "sources"), index, each) {
		struct source *source = load_source(rank, each);

		LL_PREPEND(rank->sources, source);
	}
}

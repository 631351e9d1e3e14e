#include "util/onload-monitor/jobs/waits.h"

#include <inttypes.h>
#include <stdio.h>

/*
 * MPICH and Open MPI keep the application's tag in the low 31 bits, and set the next in their
 * collectives' messages. For Open MPI that is the sign of a negative tag.
 */
#define MPI_TAG_MASK UINT64_C(0x7fffffff)
#define COLLECTIVE_BIT (MPI_TAG_MASK + 1)
#define MPICH_BARRIER_TAG 1
#define OPEN_MPI_BARRIER_TAG (COLLECTIVE_BIT - 16)

/* A shorter call may be one of many by which the application polls. */
#define BLOCKING_CALL_SECONDS 0.1

#define PEER_TEXT_MAX 64

bool is_standing_receive(const struct ol_stats_waiting *waiting)
{
	return waiting->is_receive && waiting->operation == OL_CLASS_MSG && waiting->address < 0;
}

static bool is_collective(const struct ol_stats_waiting *waiting)
{
	return waiting->operation == OL_CLASS_TAGGED && (waiting->tag & COLLECTIVE_BIT) &&
	       !(waiting->ignore & 1);
}

static const char *collective_name(const struct ol_stats_waiting *waiting)
{
	const uint64_t tag = waiting->tag & MPI_TAG_MASK;

	return tag == MPICH_BARRIER_TAG || tag == OPEN_MPI_BARRIER_TAG ? "barrier" : "collective";
}

int64_t mpi_tag(const struct ol_stats_waiting *waiting)
{
	if (waiting->operation != OL_CLASS_TAGGED || (waiting->ignore & 1) ||
	    is_collective(waiting))
		return -1;
	return (int64_t)(waiting->tag & MPI_TAG_MASK);
}

static const char *operation_text(const struct ol_stats_waiting *waiting, const char *peer,
				  char text[WAITING_TEXT_MAX])
{
	static const char *const started[OL_CLASSES] = {
		"a send to",  "a tagged send to",	"a read from",
		"a write to", "an atomic operation on",
	};
	const bool tagged = waiting->operation == OL_CLASS_TAGGED;
	const char *received = waiting->is_probe ? "a probed message from"
			       : tagged		 ? "a tagged receive from"
						 : "a receive from";
	char tag[32] = " with any tag";

	if (is_collective(waiting))
		snprintf(tag, sizeof(tag), " in a %s", collective_name(waiting));
	else if (mpi_tag(waiting) >= 0)
		snprintf(tag, sizeof(tag), " with tag %" PRId64, mpi_tag(waiting));
	snprintf(text, WAITING_TEXT_MAX, "%s %s%s",
		 waiting->is_receive ? received : started[waiting->operation], peer,
		 tagged ? tag : "");
	return text;
}

const char *waiting_text(const struct ol_stats_waiting *waiting, char text[WAITING_TEXT_MAX])
{
	char peer[PEER_TEXT_MAX] = "any peer";

	if (waiting->rank >= 0)
		snprintf(peer, sizeof(peer), "rank %d", waiting->rank);
	else if (waiting->address >= 0)
		snprintf(peer, sizeof(peer), "a peer of unknown rank (address %" PRId64 ")",
			 waiting->address);
	return operation_text(waiting, peer, text);
}

/* A call that blocks is the last that its thread has made, so the newest operation tells most. */
static bool tells_more(const struct ol_stats_waiting *a, const struct ol_stats_waiting *b)
{
	if (is_standing_receive(a) != is_standing_receive(b))
		return is_standing_receive(b);
	if (a->is_probe != b->is_probe)
		return a->is_probe;
	return a->since != b->since ? a->since > b->since : a->serial > b->serial;
}

void waits_add(struct levels *levels, const struct ol_stats_waiting *waiting)
{
	unsigned at = levels->waiting_count;

	if (!waiting->since || waiting->operation >= OL_CLASSES)
		return;
	for (; at && tells_more(waiting, &levels->waiting[at - 1]); at--)
		if (at < OL_STATS_WAITING)
			levels->waiting[at] = levels->waiting[at - 1];
	if (at < OL_STATS_WAITING)
		levels->waiting[at] = *waiting;
	levels->waiting_count = ol_min(levels->waiting_count + 1, OL_STATS_WAITING);
}

struct owner {
	uint64_t incarnation;
	int32_t rank;
};

static int compare_owners(const void *left, const void *right)
{
	const uint64_t a = ((const struct owner *)left)->incarnation;
	const uint64_t b = ((const struct owner *)right)->incarnation;

	return (a > b) - (a < b);
}

/* The endpoints of a job's ranks here, and those that they have talked to. The caller frees it. */
static struct owner *list_owners(const struct job *job, size_t *count)
{
	size_t room = 0;

	for_each_item(const struct rank, rank, job->ranks)
		room += rank->levels.endpoint_count + HASH_COUNT(rank->flows);
	struct owner *owners = allocate(room, sizeof(*owners));
	for_each_item(const struct rank, rank, job->ranks) {
		for (unsigned i = 0; i < rank->levels.endpoint_count; i++)
			owners[(*count)++] =
				(struct owner){rank->levels.endpoints[i], rank->key.number};
		for_each_item(const struct flow, flow, rank->flows)
			owners[(*count)++] = (struct owner){flow->incarnation, flow->key.peer.rank};
	}
	qsort(owners, *count, sizeof(*owners), compare_owners);
	return owners;
}

/* A process learns a peer's rank only when they connect, but others of its job may know it. */
static void name_silent_peers(struct job *job)
{
	struct owner *owners = NULL;
	size_t count = 0;

	for_each_item(struct rank, rank, job->ranks) {
		for (unsigned i = 0; i < rank->levels.waiting_count; i++) {
			struct ol_stats_waiting *waiting = &rank->levels.waiting[i];

			if (waiting->rank >= 0 || !waiting->incarnation)
				continue;
			if (!owners)
				owners = list_owners(job, &count);
			const struct owner *found =
				bsearch(&(struct owner){.incarnation = waiting->incarnation},
					owners, count, sizeof(*owners), compare_owners);
			if (found)
				waiting->rank = found->rank;
		}
	}
	free(owners);
}

/* Only the provider knows the world rank of another communicator's peer. */
static void explain_envelope(struct levels *levels)
{
	const struct profile_envelope *envelope = &levels->envelope;
	struct ol_stats_waiting *first = &levels->waiting[0];
	const struct ol_stats_waiting called = {
		.operation = OL_CLASS_TAGGED,
		.is_receive = envelope->awaits != PROFILE_AWAITS_SEND,
		.is_probe = envelope->awaits == PROFILE_AWAITS_PROBE,
		.tag = (uint64_t)envelope->tag,
		.ignore = envelope->tag < 0,
	};
	const bool is_first = levels->waiting_count && first->since >= levels->call_entered_at &&
			      first->operation == OL_CLASS_TAGGED &&
			      first->is_receive == called.is_receive &&
			      mpi_tag(first) == mpi_tag(&called);
	char peer[PEER_TEXT_MAX] = "any peer";

	if (is_first && first->rank < 0 && envelope->in_world)
		first->rank = envelope->peer;
	if (is_first && first->rank >= 0)
		snprintf(peer, sizeof(peer), "rank %d", first->rank);
	else if (envelope->peer >= 0)
		snprintf(peer, sizeof(peer), "rank %d%s", envelope->peer,
			 envelope->in_world ? "" : " of its communicator");
	operation_text(&called, peer, levels->wait.text);
}

static void explain_rank(const struct ledger *ledger, struct rank *rank)
{
	struct levels *levels = &rank->levels;
	struct wait *wait = &levels->wait;
	const struct ol_stats_waiting *first = &levels->waiting[0];
	const bool has_operation = levels->waiting_count && !is_standing_receive(first);

	wait->in_call = levels->call_entered_at &&
			ledger_age(ledger, levels->call_entered_at) >= BLOCKING_CALL_SECONDS;
	if (!wait->in_call && !has_operation)
		return;
	wait->seconds =
		ledger_age(ledger, ol_max(wait->in_call ? levels->call_entered_at : first->since,
					  rank->moved_at));
	if (wait->in_call && levels->envelope.awaits != PROFILE_AWAITS_OTHER) {
		explain_envelope(levels);
	} else if (wait->in_call &&
		   (mpi_functions[levels->call].group == PROFILE_COLLECTIVE ||
		    levels->call == PROFILE_Win_fence || levels->call == PROFILE_Finalize)) {
		wait->collective = true;
		snprintf(wait->text, sizeof(wait->text), "the other ranks");
	} else if (has_operation && is_collective(first)) {
		wait->collective = true;
		snprintf(wait->text, sizeof(wait->text), "the other ranks in a %s",
			 collective_name(first));
	} else if (has_operation) {
		waiting_text(first, wait->text);
	}
}

void waits_explain(const struct ledger *ledger, struct job *job)
{
	name_silent_peers(job);
	for_each_item(struct rank, rank, job->ranks)
		explain_rank(ledger, rank);
}

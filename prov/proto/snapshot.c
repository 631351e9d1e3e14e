#include "proto/snapshot.h"

#include "proto/core/op.h"
#include "proto/msg/receive.h"

#define SNAPSHOT_INTERVAL (20 * OL_MS)

struct snapshot {
	const struct ol_proto_ep *ep;
	uint64_t now;
	unsigned count;
	struct ol_stats_waiting entries[OL_STATS_WAITING];
};

/* Adds an operation to the snapshot, which keeps the oldest ones. */
static void consider(struct snapshot *snapshot, struct ol_stats_waiting entry, uint64_t source)
{
	const struct ol_proto_ep *ep = snapshot->ep;
	const struct ol_peer *peer = source ? ol_peer_find(ep, source) : NULL;
	unsigned place = snapshot->count;

	entry.address = source ? (int64_t)ol_av_table_find(ep->av_table, source) : -1;
	entry.incarnation = source;
	entry.rank = peer && peer->conn.stats ? peer->conn.stats->rank : -1;
	entry.since = snapshot->now;
	for (unsigned i = 0; i < OL_STATS_WAITING; i++) {
		const struct ol_stats_waiting *seen = &ep->stats->waiting[i];

		if (seen->since && seen->serial == entry.serial &&
		    seen->operation == entry.operation && seen->is_receive == entry.is_receive)
			entry.since = seen->since;
	}
	for (; place && snapshot->entries[place - 1].since > entry.since; place--)
		if (place < OL_STATS_WAITING)
			snapshot->entries[place] = snapshot->entries[place - 1];
	if (place < OL_STATS_WAITING)
		snapshot->entries[place] = entry;
	snapshot->count += snapshot->count < OL_STATS_WAITING;
}

static void add_receives(struct snapshot *snapshot, struct ol_matcher *matcher, bool tagged)
{
	unsigned looked_at = 0;

	ol_matcher_catch_up(matcher);
	ol_list_for_each(node, &matcher->posted) {
		const struct ol_receive *receive =
			ol_container_of(node, struct ol_receive, match.order);
		const struct ol_stats_waiting entry = {
			.serial = receive->match.serial,
			.tag = receive->match.pattern.tag,
			.ignore = receive->match.pattern.ignore,
			.length = receive->buffer.length,
			.operation = tagged ? OL_CLASS_TAGGED : OL_CLASS_MSG,
			.is_receive = true,
		};

		if (looked_at++ == 2 * OL_STATS_WAITING)
			break;
		/*
		 * Multi-receive buffers are left out, since an MPI keeps them posted all the time.
		 */
		if (!(receive->flags & FI_MULTI_RECV))
			consider(snapshot, entry, receive->match.pattern.source);
	}
}

static void add_oldest_op(struct snapshot *snapshot, const struct ol_peer *peer)
{
	const struct ol_op *op = ol_list_first(&peer->ops, struct ol_op, held);

	if (!ol_list_empty(&peer->ops) && op->posted)
		consider(snapshot,
			 (struct ol_stats_waiting){.serial = op->serial,
						   .tag = op->request.tag,
						   .length = op->length,
						   .operation = ol_class_of(op->request.kind)},
			 peer->entry.key);
}

/* A snapshot looks at every busy peer. While there are any, the keep-alive tick brings the next. */
static bool can_wait(const struct ol_proto_ep *ep, uint64_t now)
{
	return ol_timer_armed(&ep->keepalive.tick) && !ep->domain->progress.sleepers &&
	       ep->stats->refreshed_at <= now && now - ep->stats->refreshed_at < SNAPSHOT_INTERVAL;
}

void ol_ep_snapshot(struct ol_proto_ep *ep)
{
	struct snapshot snapshot = {.ep = ep, .now = ol_now()};
	struct ol_stats_endpoint *stats = ep->stats;
	uint64_t posted = 0;
	uint64_t pending = 0;

	if (can_wait(ep, snapshot.now))
		return;
	for (size_t i = 0; i < OL_ALL_CONTEXTS; i++) {
		for (int tagged = 1; ep->contexts[i] && tagged >= 0; tagged--) {
			struct ol_matcher *matcher = &ep->contexts[i]->queue->matchers[tagged];

			add_receives(&snapshot, matcher, tagged);
			posted += matcher->posted_count;
		}
	}
	/* Every connected peer with something pending is watched. */
	ol_list_for_each(node, &ep->keepalive.watched) {
		const struct ol_peer *peer = ol_container_of(node, struct ol_peer, conn.node);

		add_oldest_op(&snapshot, peer);
		pending += peer->sendq.queued_requests + peer->sendq.open_requests;
	}
	memcpy(stats->waiting, snapshot.entries, sizeof(stats->waiting));
	stats->posted_receives = posted;
	stats->pending_operations = pending;
	stats->unexpected_messages = ep->unexpected_count;
	stats->unexpected_bytes = ep->unexpected_bytes;
	stats->refreshed_at = ep->domain->progress.sleepers ? OL_NEVER : snapshot.now;
}

void ol_domain_age_snapshots(struct ol_proto_domain *domain)
{
	const uint64_t now = ol_now();

	ol_list_for_each(node, &domain->eps)
		ol_container_of(node, struct ol_proto_ep, node)->stats->refreshed_at = now;
}

#include "link/ip/link.h"

#include <arpa/inet.h>
#include <errno.h>
#include <sys/mman.h>

#include "link/ip/iface.h"

#define BURST_FREE 2	       /* frames in a row to one peer that leave at once */
#define BURST_GAP (20 * OL_US) /* a frame this long after the last one starts a new burst */

/* The link's part of the connection parameters. */
struct param {
	uint16_t serial;
	uint16_t frame_max;
};

bool ol_ip_take_cm_msg(struct ol_ip_link *link, struct ol_ip_record record, const void *body)
{
	if (record.key.serial != OL_IP_CM_MSG || !record.length || record.length > OL_CM_MSG_MAX)
		return false;
	if (!link->stopping)
		link->link.host->cm_msg_arrived(link->link.host, &link->link, body, record.length,
						NULL);
	return true;
}

/*
 * Records count as urgent work, so that the caller takes a lease. Otherwise each would wake the
 * engine.
 */
void ol_ip_note_arrivals(struct ol_ip_link *link)
{
	if (!link->channels.count)
		return;
	ol_progress_wake_poller(link->link.host->progress, &link->poller);
	ol_progress_request(link->link.host->progress, OL_URGENCY_PROMPT);
}

/*
 * Whether a frame is one of many that go to one peer in quick succession, with no poll between.
 * Those may wait for the next pass, but only if an engine makes sure that there is one.
 */
static bool in_burst(const struct ol_ip_channel *channel)
{
	struct ol_ip_link *link = channel->link;
	const struct ol_link_host *host = link->link.host;

	if (link->last != channel) {
		link->last = channel;
		link->burst = 0;
	}
	return ++link->burst > BURST_FREE && host->settings->engine &&
	       host->progress->timers.clock() - link->last_at < BURST_GAP;
}

void ol_ip_send_or_hold(struct ol_ip_channel *channel, unsigned flags)
{
	struct ol_ip_link *link = channel->link;
	struct ol_progress *progress = link->link.host->progress;

	if (ol_unlikely(!channel->started)) {
		link->flush(link);
		return;
	}
	ol_progress_wake_poller(progress, &link->poller);
	if (flags & OL_FRAME_MORE || link->receiving || in_burst(channel)) {
		ol_progress_request(progress, OL_URGENCY_PROMPT);
		return;
	}
	link->flush(link);
	if (link->burst >= BURST_FREE)
		link->last_at = progress->timers.clock();
}

/* A socket is readable by itself, with no arming. */
static bool park(struct ol_poller *poller)
{
	return true;
}

void *ol_ip_link_make(size_t size, struct ol_link link, const union ol_sockaddr *address,
		      int (*poll)(struct ol_poller *poller))
{
	struct ol_ip_link *made =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (made == MAP_FAILED) {
		ol_fail_system(errno, "map an IP link's buffers");
		return NULL;
	}
	made->link = link;
	made->batch = 1;
	memcpy(&made->address, address, ol_ip_address_length(address));
	ol_table_init(&made->channels);
	ol_poller_init(&made->poller, poll, NULL);
	made->poller.park = park;
	link.host->stats->buffer_bytes += size;
	return made;
}

void ol_ip_link_free(struct ol_ip_link *link, size_t size)
{
	link->link.host->stats->buffer_bytes -= size;
	ol_progress_remove_poller(&link->poller);
	ol_table_destroy(&link->channels);
	munmap(link, size);
}

/* A socket that listens on every address goes by the best of them. */
int ol_ip_publish(const struct ol_ip_link *link, unsigned rail)
{
	struct ol_link_host *host = link->link.host;
	union ol_sockaddr address = link->address;
	struct ol_name name;

	if (ol_ip_is_wildcard(&address)) {
		struct ol_reason reason;
		struct ol_iface iface;
		const int error = ol_iface_choose(host->settings, address.any.sa_family, NULL,
						  &iface, &reason);

		if (error)
			return ol_fail(-error, "%s", reason.text);
		address = iface.address;
	}
	ol_name_from_sockaddr(&name, &address);
	name.port = ntohs(link->address.in.sin_port);
	ol_rails_set(&host->name, &host->rails, OL_RAIL_IP, rail, ol_rail_of(&name, OL_RAIL_IP));
	inet_ntop(address.any.sa_family, ol_ip_bytes(&address),
		  ol_host_rail_stats(host, OL_RAIL_IP, rail)->name, INET6_ADDRSTRLEN);
	return 0;
}

bool ol_ip_address_of(const struct ol_ip_link *link, const struct ol_name *name,
		      union ol_sockaddr *address)
{
	ol_name_to_sockaddr(name, address);
	if (address->any.sa_family != link->address.any.sa_family)
		return false;
	/* A name has no scope: a link-local peer is taken to be on this rail's link. */
	if (address->any.sa_family == AF_INET6)
		address->in6.sin6_scope_id = link->address.in6.sin6_scope_id;
	return name->port;
}

/*
 * An opaque name's port is known to have been bound. A bare address may belong to a server that has
 * not started, so there a closed port means nothing, except to fi_connect.
 */
bool ol_ip_was_refused(struct ol_ip_link *link, const struct ol_name *to,
		       const union ol_sockaddr *address)
{
	struct ol_ip_target *recent = &link->targets[ol_ip_hash(address) % OL_IP_TARGETS];
	const bool refused = recent->refused && recent->incarnation == to->incarnation &&
			     ol_ip_same_port(&recent->address, address);

	if ((to->flags & OL_NAME_SOCKET) && !link->link.host->connected)
		return false;
	*recent = (struct ol_ip_target){to->incarnation, *address, false};
	return refused;
}

void ol_ip_note_refusal(struct ol_ip_link *link, const union ol_sockaddr *address)
{
	for (unsigned i = 0; i < OL_IP_TARGETS; i++)
		link->targets[i].refused |= ol_ip_same_port(&link->targets[i].address, address);
}

bool ol_ip_reaches(const struct ol_link *link, const struct ol_name *peer)
{
	union ol_sockaddr address;

	return ol_ip_address_of(ol_ip_link_of(link), peer, &address);
}

static bool is_routed_here(const struct ol_ip_link *link, const union ol_sockaddr *address)
{
	union ol_sockaddr source;

	return !ol_ip_route(address, &source, NULL) && ol_ip_same_host(&source, &link->address) &&
	       !ol_ip_same_host(&source, address);
}

/*
 * The kernel picks the interface by the destination alone. With several rails, a name whose route
 * leaves by another one is not this rail's. Nor is one with this host's own address, which the
 * peer's host may have too.
 */
bool ol_ip_leads_to(const struct ol_link *link, const struct ol_name *to)
{
	union ol_sockaddr address;

	return ol_ip_address_of(ol_ip_link_of(link), to, &address) &&
	       (!link->host->rails.further[OL_RAIL_IP] ||
		is_routed_here(ol_ip_link_of(link), &address));
}

void ol_ip_channel_init(struct ol_ip_channel *channel, struct ol_ip_link *link, uint32_t frame_max,
			struct ol_conn_param *param)
{
	const struct param own = {link->next_serial++, (uint16_t)frame_max};

	channel->link = link;
	channel->channel.frame_max = frame_max;
	channel->channel.gives = OL_IP_GIVES;
	channel->entry.key = ol_ip_key_number((struct ol_ip_key){param->token, own.serial});
	memset(param->bytes, 0, sizeof(param->bytes));
	memcpy(param->bytes, &own, sizeof(own));
}

int ol_ip_join(struct ol_channel *channel, const struct ol_conn_param *param,
	       const struct ol_conn_fds *fds)
{
	struct param theirs;

	memcpy(&theirs, param->bytes, sizeof(theirs));
	if (!param->token || theirs.frame_max < OL_IP_FRAME_MIN || theirs.frame_max % 4)
		return ol_fail(FI_EINVAL, "a peer's parameters for an IP link are malformed");
	ol_ip_channel_of(channel)->remote = (struct ol_ip_key){param->token, theirs.serial};
	channel->frame_max = ol_min(channel->frame_max, theirs.frame_max);
	channel->frame_best = channel->frame_max;
	return 0;
}

int ol_ip_start(struct ol_channel *channel)
{
	struct ol_ip_channel *own = ol_ip_channel_of(channel);

	ol_table_add(&own->link->channels, &own->entry);
	own->started = true;
	ol_progress_add_poller(own->link->link.host->progress, &own->link->poller);
	return 0;
}

void ol_ip_stop(struct ol_channel *channel)
{
	struct ol_ip_channel *own = ol_ip_channel_of(channel);
	struct ol_ip_link *link = own->link;

	if (!own->started)
		return;
	/* The endpoint may be closing, so handshakes that come now are left to be repeated. */
	link->stopping = true;
	link->receive_all(link);
	link->stopping = false;
	link->flush(link);
	own->started = false;
	ol_table_remove(&link->channels, &own->entry);
	if (!link->channels.count)
		ol_progress_remove_poller(&link->poller);
}

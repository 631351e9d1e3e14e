/* The udp link's life and its channels'. All share the rail's one socket. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/system.h"
#include "link/udp/internal.h"

/* The link's part of the connection parameters. */
struct param {
	uint16_t serial;
	uint16_t frame_max;
};

static struct ol_udp *udp_of(const struct ol_link *link)
{
	return ol_container_of(link, struct ol_udp, link);
}

static int poll_socket(struct ol_poller *poller)
{
	struct ol_udp *udp = ol_container_of(poller, struct ol_udp, poller);
	int work = udp->batch.run_count;

	if (work)
		ol_udp_flush(udp);
	udp->batch.last = NULL;
	work += ol_udp_receive(udp);
	if (ol_unlikely(udp->errors))
		ol_udp_read_errors(udp);
	return work;
}

static void socket_ready(struct ol_fd_handler *handler)
{
	struct ol_udp *udp = ol_container_of(handler, struct ol_udp, handler);

	/* With no datagram, it was a queued error that made the socket ready. */
	if (!poll_socket(&udp->poller))
		ol_udp_read_errors(udp);
}

/* False if this socket cannot send to it. */
static bool address_of(const struct ol_udp *udp, const struct ol_name *name,
		       union ol_sockaddr *address)
{
	ol_name_to_sockaddr(name, address);
	if (address->any.sa_family != udp->address.any.sa_family)
		return false;
	/* A name has no scope: a link-local peer is taken to be on this end's link. */
	if (address->any.sa_family == AF_INET6)
		address->in6.sin6_scope_id = udp->address.in6.sin6_scope_id;
	return name->port;
}

static int send_cm_msg(struct ol_link *link, const struct ol_name *to, const void *message,
		       size_t length, const struct ol_conn_fds *fds)
{
	struct ol_udp *udp = udp_of(link);
	struct ol_udp_cm_target *recent = &udp->cm_targets[to->incarnation % OL_UDP_CM_TARGETS];
	union ol_sockaddr address;

	if (!address_of(udp, to, &address))
		return -FI_EADDRNOTAVAIL;
	/*
	 * An opaque name's port is known to have been bound, so a closed port means death. A bare
	 * address may belong to a server that has not started.
	 */
	if (!(to->flags & OL_NAME_SOCKET)) {
		const bool refused = recent->refused && recent->incarnation == to->incarnation;

		*recent = (struct ol_udp_cm_target){to->incarnation, address, false};
		if (refused)
			return -FI_ECONNREFUSED;
	}
	const int error = ol_udp_send_cm_msg(udp, &address, message, length);
	if (error == EAGAIN || error == ENOBUFS || error == ENOMEM)
		return -FI_EAGAIN;
	/* The kernel gives this code both for a route that forbids it and for an earlier report. */
	if (error == EHOSTUNREACH && ol_udp_route(&address, NULL, NULL))
		return -FI_ENETUNREACH;
	/* A firewall's drop, or reports about other peers: no worse than a loss on the way. */
	return error == EPERM || error == ECONNREFUSED || error == EHOSTUNREACH ? 0 : -error;
}

static bool reaches(const struct ol_link *link, const struct ol_name *peer)
{
	union ol_sockaddr address;

	return address_of(udp_of(link), peer, &address);
}

/*
 * The kernel picks the interface by the destination alone. With several rails, a name whose route
 * leaves by another one is not this rail's. Nor is one with this host's own address, which the
 * peer's host may have too.
 */
static bool leads_to(const struct ol_link *link, const struct ol_name *to)
{
	const struct ol_udp *udp = udp_of(link);
	union ol_sockaddr address;
	union ol_sockaddr source;

	if (!address_of(udp, to, &address))
		return false;
	return !link->host->rails.further[OL_RAIL_IP] ||
	       (!ol_udp_route(&address, &source, NULL) &&
		ol_udp_same_host(&source, &udp->address) && !ol_udp_same_host(&source, &address));
}

static bool drained(struct ol_channel *channel)
{
	ol_udp_flush(ol_udp_channel_of(channel)->udp);
	return true;
}

static int create(struct ol_link *link, const struct ol_name *peer, struct ol_conn_param *param,
		  struct ol_conn_fds *fds, struct ol_channel **channel)
{
	struct ol_udp *udp = udp_of(link);
	char text[OL_NAME_TEXT_MAX];
	union ol_sockaddr address;
	unsigned mtu = 0;
	const int error = address_of(udp, peer, &address) ? ol_udp_route(&address, NULL, &mtu)
							  : -FI_EADDRNOTAVAIL;

	if (error == -FI_ENOMEM)
		return ol_fail_system(ENOMEM, "look up a route");
	if (error)
		return ol_fail(-error, "udp has no route to %s: %s", ol_name_text(peer, text),
			       strerror(-error));
	struct ol_udp_channel *made = malloc(sizeof(*made));
	if (!made)
		return ol_fail_system(ENOMEM, "make a udp channel");
	const struct param own = {
		.serial = udp->next_serial++,
		.frame_max = ol_min(ol_udp_frame_max(address.any.sa_family, mtu),
				    udp->datagram_max - sizeof(struct ol_udp_record)),
	};
	*made = (struct ol_udp_channel){
		.channel = {.reserve = ol_udp_reserve,
			    .commit = ol_udp_commit,
			    .drained = drained,
			    .lend = ol_udp_lend,
			    .frame_max = own.frame_max,
			    .gives = OL_UDP_GIVES},
		.udp = udp,
		.address = address,
		.entry.key = ol_udp_key_number((struct ol_udp_key){param->token, own.serial}),
		.offload = udp->offload,
	};
	memset(param->bytes, 0, sizeof(param->bytes));
	memcpy(param->bytes, &own, sizeof(own));
	*channel = &made->channel;
	return 0;
}

static int join(struct ol_channel *channel, const struct ol_conn_param *param,
		const struct ol_conn_fds *fds)
{
	struct param theirs;

	memcpy(&theirs, param->bytes, sizeof(theirs));
	if (!param->token || theirs.frame_max < OL_UDP_FRAME_MIN || theirs.frame_max % 4)
		return ol_fail(FI_EINVAL, "a peer's udp parameters are malformed");
	ol_udp_channel_of(channel)->remote = (struct ol_udp_key){param->token, theirs.serial};
	channel->frame_max = ol_min(channel->frame_max, theirs.frame_max);
	channel->frame_best = channel->frame_max;
	return 0;
}

static int start(struct ol_channel *channel)
{
	struct ol_udp_channel *own = ol_udp_channel_of(channel);
	struct ol_udp *udp = own->udp;

	ol_table_add(&udp->channels, &own->entry);
	own->started = true;
	ol_progress_add_poller(udp->link.host->progress, &udp->poller);
	return 0;
}

static void stop(struct ol_channel *channel)
{
	struct ol_udp_channel *own = ol_udp_channel_of(channel);
	struct ol_udp *udp = own->udp;

	if (!own->started)
		return;
	/* The endpoint may be closing, so handshakes that come now are left to be repeated. */
	udp->stopping = true;
	ol_udp_receive_all(udp);
	udp->stopping = false;
	ol_udp_flush(udp);
	own->started = false;
	ol_table_remove(&udp->channels, &own->entry);
	if (!udp->channels.count)
		ol_progress_remove_poller(&udp->poller);
}

static void destroy(struct ol_channel *channel)
{
	free(ol_udp_channel_of(channel));
}

static void release(struct ol_udp *udp)
{
	ol_table_destroy(&udp->channels);
	ol_fd_close(&udp->handler.fd);
	munmap(udp, sizeof(*udp));
}

static void close_link(struct ol_link *link)
{
	struct ol_udp *udp = udp_of(link);

	ol_progress_remove_fd(link->host->progress, &udp->handler);
	link->host->stats->buffer_bytes -= sizeof(*udp);
	release(udp);
}

static const struct ol_link_ops ops = {
	.close = close_link,
	.send_cm_msg = send_cm_msg,
	.leads_to = leads_to,
	.reaches = reaches,
	.create = create,
	.join = join,
	.start = start,
	.stop = stop,
	.destroy = destroy,
};

/* A socket that listens on every address goes by the best of them. */
static int publish(const struct ol_udp *udp, struct ol_link_host *host, unsigned rail)
{
	union ol_sockaddr address = udp->address;
	struct ol_name name;

	if (ol_udp_is_wildcard(&address)) {
		struct ol_reason reason;
		struct ol_iface iface;
		const int error = ol_iface_choose(host->settings, address.any.sa_family, NULL,
						  &iface, &reason);

		if (error)
			return ol_fail(-error, "%s", reason.text);
		address = iface.address;
	}
	ol_name_from_sockaddr(&name, &address);
	name.port = ntohs(udp->address.in.sin_port);
	ol_rails_set(&host->name, &host->rails, OL_RAIL_IP, rail, ol_rail_of(&name, OL_RAIL_IP));
	inet_ntop(address.any.sa_family, ol_udp_ip_of(&address),
		  ol_host_rail_stats(host, OL_RAIL_IP, rail)->name, INET6_ADDRSTRLEN);
	return 0;
}

int ol_udp_open(struct ol_link_host *host, const union ol_sockaddr *address, unsigned rail,
		struct ol_link **link)
{
	/* Mapped, so that the buffers take no memory until they are used. */
	struct ol_udp *udp = mmap(NULL, sizeof(*udp), PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (udp == MAP_FAILED)
		return ol_fail_system(errno, "map the udp link's buffers");
	udp->link = (struct ol_link){.ops = &ops, .host = host, .kind = OL_LINK_UDP};
	udp->handler.ready = socket_ready;
	udp->batch.serial = 1;
	ol_table_init(&udp->channels);
	ol_poller_init(&udp->poller, poll_socket, NULL);

	int error = ol_udp_bind(udp, address);
	if (!error)
		error = ol_progress_add_fd(host->progress, &udp->handler);
	if (!error && (error = publish(udp, host, rail)))
		ol_progress_remove_fd(host->progress, &udp->handler);
	if (error) {
		release(udp);
		return error;
	}
	host->stats->buffer_bytes += sizeof(*udp);
	*link = &udp->link;
	return 0;
}

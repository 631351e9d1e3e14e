/* The links and devices that take the place of the real ones. adapter.c has what only rc needs. */
#include <stdlib.h>

#include "link/tcp/tcp.h"
#include "link/udp/udp.h"
#include "tests/sim/network.h"

#define LATENCY (20 * OL_US)

struct ol_device {
	struct port *port;
	bool reopened;
};

static struct port *port_of(const struct ol_link *link)
{
	return link->kind == OL_LINK_RC ? ol_container_of(link, struct port, rc)
					: ol_container_of(link, struct port, datagrams);
}

static struct channel *channel_of(struct ol_channel *base)
{
	return ol_container_of(base, struct channel, base);
}

static uint16_t number_in(const struct ol_link *link, const struct ol_name *name)
{
	return link->kind == OL_LINK_UDP ? name->port : name->lid;
}

struct port *port_numbered(uint16_t number)
{
	for_each_port(port) if (port->number == number) return port;
	return NULL;
}

struct channel *channel_on(struct port *port, uint32_t token)
{
	ol_list_for_each(node, &port->channels) {
		struct channel *channel = ol_container_of(node, struct channel, node);

		if (channel->token == token && !channel->stopped)
			return channel;
	}
	return NULL;
}

static struct packet *make_packet(uint32_t token, size_t length)
{
	struct packet *packet = malloc(sizeof(*packet) + ol_max(length, OL_ROOM_MIN));

	assert_non_null(packet);
	*packet = (struct packet){.token = token, .length = (uint32_t)length};
	return packet;
}

void port_send(struct port *from, uint16_t number, struct packet *packet)
{
	struct port *to = port_numbered(number);

	network.events++;
	if (!network_carries(from, to) || draw(100) < network.layout.loss) {
		free(packet);
		return;
	}
	packet->due = network.now + LATENCY;
	ol_list_append(&to->inbox, &packet->node);
}

static void *reserve(struct ol_channel *base, size_t length)
{
	struct channel *channel = channel_of(base);

	assert_in_range(length, 1, base->frame_max);
	if (channel->broken)
		return NULL;
	free(channel->reserved);
	channel->reserved = make_packet(channel->remote_token, length);
	return channel->reserved->bytes;
}

static void commit(struct ol_channel *base, size_t length, unsigned flags)
{
	struct channel *channel = channel_of(base);

	port_send(channel->port, channel->remote_number, channel->reserved);
	channel->reserved = NULL;
}

/* Only udp has this, and it is what lets the stages borrow the application's memory. */
static void lend(struct ol_channel *base, void *head, size_t length, struct iovec tail,
		 unsigned flags)
{
	char *room = mempcpy(reserve(base, length + tail.iov_len), head, length);

	ol_copy_bytes(room, tail.iov_base, tail.iov_len);
	commit(base, length + tail.iov_len, flags);
}

static bool drained(struct ol_channel *base)
{
	return true;
}

static bool leads_to(const struct ol_link *link, const struct ol_name *to)
{
	const struct port *port = port_of(link);

	if (port->family == OL_RAIL_IP)
		return port_numbered(to->port)->rail == port->rail;
	return !port->failed && !port->announced_down;
}

static bool reaches(const struct ol_link *link, const struct ol_name *peer)
{
	return link->kind == OL_LINK_UDP || leads_to(link, peer);
}

static int send_cm_msg(struct ol_link *link, const struct ol_name *to, const void *message,
		       size_t length, const struct ol_conn_fds *fds)
{
	if (!reaches(link, to))
		return -FI_EHOSTUNREACH;
	struct packet *packet = make_packet(0, length);

	memcpy(packet->bytes, message, length);
	port_send(port_of(link), number_in(link, to), packet);
	return 0;
}

static int create(struct ol_link *link, const struct ol_name *peer, struct ol_conn_param *param,
		  struct ol_conn_fds *fds, struct ol_channel **made)
{
	struct channel *channel = malloc(sizeof(*channel));
	/* The first interface takes frames that no other link does. */
	const uint32_t frame_max = link->kind == OL_LINK_UD ? 4096 : link->rail ? 1464 : 60000;

	assert_non_null(channel);
	*channel = (struct channel){.base = {.reserve = reserve,
					     .commit = commit,
					     .drained = drained,
					     .lend = link->kind == OL_LINK_UDP ? lend : NULL,
					     .frame_max = frame_max,
					     .frame_best = frame_max,
					     .gives = OL_INTACT},
				    .port = port_of(link),
				    .remote_number = number_in(link, peer),
				    .token = param->token};
	ol_list_init(&channel->requests);
	if (link->kind == OL_LINK_RC)
		adapter_open_channel(channel);
	ol_list_append(&channel->port->channels, &channel->node);
	*made = &channel->base;
	return 0;
}

static int join(struct ol_channel *base, const struct ol_conn_param *param,
		const struct ol_conn_fds *fds)
{
	channel_of(base)->remote_token = param->token;
	return 0;
}

static int start(struct ol_channel *base)
{
	channel_of(base)->started = true;
	return channel_of(base)->broken ? -FI_ECONNRESET : 0;
}

static int deliver(struct port *port, uint64_t until)
{
	int count = 0;

	for (; !ol_list_empty(&port->inbox); count++) {
		struct packet *packet = ol_list_first(&port->inbox, struct packet, node);
		/* The analyzer misses that unlinking moves the head. */
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc) */
		const struct channel *channel = channel_on(port, packet->token);

		if (packet->due > until)
			break;
		ol_list_unlink(&packet->node);
		if (!packet->token)
			port->host->cm_msg_arrived(port->host, &port->datagrams, packet->bytes,
						   packet->length, NULL);
		else if (channel && channel->started)
			channel->base.deliver(channel->base.owner, packet->bytes, packet->length);
		free(packet);
	}
	return count;
}

static void stop(struct ol_channel *base)
{
	deliver(channel_of(base)->port, OL_NEVER);
	channel_of(base)->stopped = channel_of(base)->broken = true;
}

static void destroy(struct ol_channel *base)
{
	struct channel *channel = channel_of(base);

	adapter_close_channel(channel);
	ol_list_unlink(&channel->node);
	free(channel->reserved);
	free(channel);
}

static int poll_port(struct ol_poller *poller)
{
	struct port *port = ol_container_of(poller, struct port, poller);
	int work = deliver(port, network.now);

	ol_list_for_each(node, &port->channels)
		work += adapter_poll(ol_container_of(node, struct channel, node));
	return work;
}

static void close_link(struct ol_link *link)
{
	struct port *port = port_of(link);

	if (link->kind == OL_LINK_RC)
		return;
	assert_true(ol_list_empty(&port->channels));
	ol_progress_remove_poller(&port->poller);
	ol_list_for_each_safe(node, &port->inbox)
		free(ol_container_of(node, struct packet, node));
	ol_list_init(&port->inbox);
	port->host = NULL;
}

#define COMMON_OPS                                                                                 \
	.close = close_link, .reaches = reaches, .create = create, .join = join, .start = start,   \
	.stop = stop, .destroy = destroy

static const struct ol_link_ops datagram_ops = {COMMON_OPS, .send_cm_msg = send_cm_msg,
						.leads_to = leads_to};
static const struct ol_link_ops rc_ops = {COMMON_OPS, .alive = adapter_alive};

void port_announce(struct port *port, const char *cause)
{
	struct ol_link_host *host = port->host;
	const struct ol_rail rail = {.address = {port->node, port->rail},
				     .port = port->number,
				     .flags = port->family == OL_RAIL_FABRIC ? OL_NAME_VERBS : 0};

	port->announced_down = network.now < port->down;
	ol_rails_set(&host->name, &host->rails, port->family, port->rail, rail);
	if (port->announced_down || port->failed)
		host->rails.down |= ol_rail_bit(port->family, port->rail);
	*ol_host_rail_stats(host, port->family, port->rail)->name = (char)('0' + port->rail);
	if (port->datagrams.cm_link)
		host->rail_changed(host, &port->datagrams, cause);
}

static struct ol_link *open_port(struct port *port, struct ol_link_host *host,
				 enum ol_link_kind kind)
{
	port->host = host;
	port->datagrams = (struct ol_link){.ops = &datagram_ops, .host = host, .kind = kind};
	ol_poller_init(&port->poller, poll_port, NULL);
	ol_progress_add_poller(host->progress, &port->poller);
	port_announce(port, NULL);
	return &port->datagrams;
}

/* A node's settings carry its number, as the service level. */
int ol_udp_open(struct ol_link_host *host, union ol_sockaddr *address, unsigned rail,
		struct ol_link **link)
{
	*link = open_port(&network.ports[host->settings->service_level][OL_RAIL_IP][rail], host,
			  OL_LINK_UDP);
	return 0;
}

unsigned ol_iface_choose_rails(const struct ol_settings *settings,
			       struct ol_iface rails[OL_RAILS_MAX])
{
	return network.layout.rails[OL_RAIL_IP];
}

int ol_tcp_open(struct ol_link_host *host, union ol_sockaddr *address, unsigned rail,
		struct ol_link **link)
{
	return -FI_ENOSYS;
}

int ol_verbs_open(struct ol_link_host *host, struct ol_device *device, struct ol_link **ud,
		  struct ol_link **rc, struct ol_reason *reason)
{
	struct port *port = device->port;

	port->failed = false;
	port->rc = (struct ol_link){.ops = &rc_ops,
				    .rdma = &adapter_rdma_ops,
				    .host = host,
				    .kind = OL_LINK_RC,
				    .serves_regions = !port->rail && !device->reopened,
				    .rdma_max = 300000,
				    .staged_max = 64 * OL_KIB};
	*ud = open_port(port, host, OL_LINK_UD);
	*rc = ol_settings_allow(host->settings, OL_LINK_RC) ? &port->rc : NULL;
	return 0;
}

static struct ol_device *make_device(struct port *port, bool reopened)
{
	struct ol_device *device = malloc(sizeof(*device));

	assert_non_null(device);
	*device = (struct ol_device){.port = port, .reopened = reopened};
	return device;
}

int ol_devices_open(const struct ol_settings *settings, struct ol_device **devices, unsigned most,
		    struct ol_reason *reason)
{
	for (unsigned rail = 0; rail < network.layout.rails[OL_RAIL_FABRIC]; rail++)
		devices[rail] = make_device(
			&network.ports[settings->service_level][OL_RAIL_FABRIC][rail], false);
	return 0;
}

void ol_device_close(struct ol_device *device)
{
	free(device);
}

bool ol_device_has_failed(const struct ol_device *device)
{
	return device->port->failed;
}

struct ol_device *ol_device_reopen(const struct ol_settings *settings,
				   const struct ol_device *failed)
{
	return network.now < failed->port->dead ? NULL : make_device(failed->port, true);
}

struct ol_reg *ol_device_expose(struct ol_device *device, void *memory, size_t length,
				unsigned access)
{
	return adapter_rdma_ops.make_reg(&device->port->rc, memory, length, access | OL_REG_OWNED);
}

struct ol_reg *ol_device_expose_on_demand(struct ol_device *device, void *memory, size_t length,
					  unsigned access)
{
	return NULL;
}

void ol_device_withdraw(struct ol_device *device, struct ol_reg *reg)
{
	adapter_rdma_ops.drop_reg(&device->port->rc, reg);
}

struct ol_device_features ol_device_features(const struct ol_device *device)
{
	return (struct ol_device_features){"simulated", "", ""};
}

int ol_device_probe(const struct ol_settings *settings, struct ol_adapters *adapters,
		    struct ol_reason *reason)
{
	return 0;
}

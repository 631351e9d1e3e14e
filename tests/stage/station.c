#include "tests/stage/station.h"

#include <arpa/inet.h>

static uint64_t still_clock(void)
{
	return OL_SECOND;
}

static uint8_t byte_of(unsigned frame, size_t offset)
{
	return frame * 7 + offset % 251;
}

static void take_contact(struct ol_link_host *host, struct ol_link *link, const void *message,
			 size_t length, const struct ol_conn_fds *fds)
{
	struct station *station = ol_container_of(host, struct station, host);

	station->cm_targets++;
	station->last_length = length;
}

static void take_frame(void *owner, const void *frame, size_t length)
{
	struct station *station = owner;
	bool wrong = (uintptr_t)frame % 4;

	for (size_t i = 0; i < length; i++)
		wrong |= ((const uint8_t *)frame)[i] != byte_of(station->frames, i);
	station->wrong += wrong;
	station->frames++;
	station->last_length = length;
}

static void take_failure(void *owner, int error, const char *cause)
{
	((struct station *)owner)->failure = error;
}

int station_open(struct station *station, const char *ip)
{
	union ol_sockaddr address = {.in6.sin6_family = AF_INET6};
	int error;

	if (inet_pton(AF_INET, ip, &address.in.sin_addr) == 1)
		address.any.sa_family = AF_INET;
	else if (inet_pton(AF_INET6, ip, &address.in6.sin6_addr) != 1)
		return -FI_EINVAL;
	*station = (struct station){.settings = station->settings, .over_tcp = station->over_tcp};
	station->host =
		(struct ol_link_host){&station->progress, &station->settings, &station->stats,
				      .name.incarnation = 1, .cm_msg_arrived = take_contact};
	error = ol_progress_open(&station->progress, &station->settings, true, NULL);
	if (error)
		return error;
	ol_baton_take(&station->progress.baton);
	station->progress.timers.clock = still_clock;
	error = (station->over_tcp ? ol_tcp_open : ol_udp_open)(&station->host, &address, 0,
								&station->link);
	if (error) {
		ol_baton_give(&station->progress.baton);
		ol_progress_close(&station->progress);
	}
	return error;
}

void station_close(struct station *station)
{
	if (!station->link)
		return;
	if (station->channel) {
		station->link->ops->stop(station->channel);
		station->link->ops->destroy(station->channel);
	}
	station->link->ops->close(station->link);
	ol_baton_give(&station->progress.baton);
	ol_progress_close(&station->progress);
	station->link = NULL;
}

int stations_connect(struct station *a, struct station *b, uint32_t token)
{
	const struct ol_link_ops *ops = a->link->ops;
	struct station *both[] = {a, b};
	struct ol_conn_param offers[] = {{.token = token}, {.token = token}};
	struct ol_conn_fds fds = OL_NO_FDS;
	int error = 0;

	for (unsigned i = 0; i < 2 && !error; i++)
		error = ops->create(both[i]->link, &both[!i]->host.name, &offers[i], &fds,
				    &both[i]->channel);
	for (unsigned i = 0; i < 2 && !error; i++) {
		struct ol_channel *channel = both[i]->channel;

		channel->owner = both[i];
		channel->deliver = take_frame;
		channel->fail = take_failure;
		error = ops->join(channel, &offers[!i], &fds);
		if (!error)
			error = ops->start(channel);
	}
	return error;
}

void station_fill(struct station *station, uint8_t *frame, size_t length)
{
	for (size_t i = 0; i < length; i++)
		frame[i] = byte_of(station->sent, i);
	station->sent++;
}

void station_send(struct station *station, size_t length, unsigned flags)
{
	station_fill(station, station->channel->reserve(station->channel, length), length);
	station->channel->commit(station->channel, length, flags);
}

/*
 * Finds the MTU of a path that drops long packets and sends no ICMP. Each round sends a probe of
 * each common size, and the peer's link answers those that arrive. A full queue also drops long
 * packets first, so a round counts only if as many bytes get through in shorter ones.
 */
#include "link/udp/internal.h"

#define ROUNDS 2 /* in a row that show a narrower path, since loss alone can spoil one */
#define FRAME_BITS UINT64_C(0xffff)

/* Begins a probe, whose record is as long as the frame that it tests, and is all of an answer. */
struct probe {
	struct ol_ip_key key; /* of the receiver's channel */
	uint16_t frame;
};

/* Of Ethernet and IPoIB, of tunnels over those, and the least that IPv6 allows. */
static const uint16_t mtus[] = {9000, 8950, 8500, 4092, 2044, 1500, 1492, 1480,
				1460, 1450, 1420, 1400, 1370, 1320, 1280, 0};

/*
 * An entry has a host's hash, with its longest frame in the low bits. A new channel reads it
 * without the baton.
 */
static uint64_t hash_of_host(union ol_sockaddr address)
{
	address.in.sin_port = 0;
	return ol_ip_hash(&address);
}

uint32_t ol_udp_probed_frame_max(const struct ol_udp *udp, const union ol_sockaddr *address)
{
	const uint64_t hash = hash_of_host(*address);
	const uint64_t entry = udp->narrow_hosts[hash % OL_UDP_NARROW_HOSTS];

	return entry && (entry ^ hash) <= FRAME_BITS ? entry & FRAME_BITS : UINT32_MAX;
}

/* The record is built in the room of the batch, which is sent first. */
static void send_probe(struct ol_ip_channel *channel, uint16_t kind, uint32_t frame, size_t length)
{
	struct ol_udp *udp = ol_udp_of(channel->link);
	const struct probe probe = {channel->remote, (uint16_t)frame};

	ol_udp_flush(channel->link);
	memset(udp->batch.copies, 0, ol_ip_record_bytes(length));
	memcpy(udp->batch.copies + sizeof(struct ol_ip_record), &probe, sizeof(probe));
	ol_udp_send_record(udp, &channel->address, kind, udp->batch.copies, length);
}

bool ol_udp_take_mtu_record(struct ol_udp *udp, struct ol_ip_record record, const uint8_t *body)
{
	struct probe probe;

	if (record.length < sizeof(probe) || record.key.serial > OL_IP_MTU_ANSWER)
		return false;
	memcpy(&probe, body, sizeof(probe));
	struct ol_ip_channel *channel = ol_ip_find(&udp->ip, probe.key);

	if (!channel)
		return true;
	struct ol_udp_channel *own = ol_udp_channel_of(&channel->channel);

	if (record.key.serial == OL_IP_MTU_PROBE) {
		send_probe(channel, OL_IP_MTU_ANSWER, record.length, sizeof(probe));
	} else if (probe.frame >= OL_IP_FRAME_MIN && probe.frame % 4 == 0) {
		own->widest_answer = ol_max(own->widest_answer, probe.frame);
		own->answers += probe.frame == own->widest_answer && own->answers < UINT8_MAX;
	}
	return true;
}

bool ol_udp_probe_mtu(struct ol_channel *channel, bool anew)
{
	struct ol_udp_channel *own = ol_udp_channel_of(channel);
	const uint64_t hash = hash_of_host(own->ip.address);

	if (anew)
		own->widest_answer = own->narrow_rounds = 0;
	if (own->widest_answer >= channel->frame_best)
		return false;
	const unsigned equal =
		own->widest_answer ? channel->frame_best / own->widest_answer + 1 : 0;

	own->narrow_rounds = equal && own->answers >= equal ? own->narrow_rounds + 1 : 0;
	own->answers = 0;
	if (own->narrow_rounds == ROUNDS) {
		ol_udp_of(own->ip.link)->narrow_hosts[hash % OL_UDP_NARROW_HOSTS] =
			(hash & ~FRAME_BITS) | own->widest_answer;
		return true;
	}
	send_probe(&own->ip, OL_IP_MTU_PROBE, channel->frame_best, channel->frame_best);
	for (size_t i = 0; i < ol_count_of(mtus); i++) {
		const uint32_t frame = ol_udp_frame_max(own->ip.address.any.sa_family, mtus[i]);

		if (frame < channel->frame_best && frame > own->widest_answer)
			send_probe(&own->ip, OL_IP_MTU_PROBE, frame, frame);
	}
	/* A quarter more allows for chance loss. */
	for (unsigned i = 0; i < equal + (equal + 3) / 4; i++)
		send_probe(&own->ip, OL_IP_MTU_PROBE, own->widest_answer, own->widest_answer);
	return false;
}

/* checksum: drops a packet whose CRC32C does not match. */
#ifndef OL_STAGE_CHECKSUM_H
#define OL_STAGE_CHECKSUM_H

#include "stage/crc32c.h"
#include "stage/stage.h"

static inline bool checksum_down(struct ol_pipe *pipe, void *state, unsigned stages,
				 struct ol_packet *packet)
{
	const uint32_t crc = ol_crc32c(packet->data, packet->length);

	ol_packet_push(packet, &crc, sizeof(crc));
	return true;
}

static inline bool checksum_up(struct ol_pipe *pipe, void *state, unsigned stages,
			       struct ol_arrival *arrival)
{
	uint32_t crc;

	return ol_arrival_pull(arrival, &crc, sizeof(crc)) &&
	       crc == ol_crc32c(arrival->data, arrival->length);
}

static const struct ol_stage checksum_stage = {
	.name = "checksum",
	.bit = OL_CHECKSUM,
	.gives = OL_INTACT,
	.header_bytes = sizeof(uint32_t),
	.reads_frames = true,
	.down = checksum_down,
	.up = checksum_up,
};

#endif

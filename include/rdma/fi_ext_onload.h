/* Extensions of the onload libfabric provider; see fi_onload(7). */
#ifndef FI_EXT_ONLOAD_H
#define FI_EXT_ONLOAD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Options for fi_setopt and fi_getopt, at level FI_OPT_ENDPOINT. */
enum {
	/* A string, written like FI_ONLOAD_PIPELINE, which it overrides. Set before fi_enable. */
	FI_OPT_ONLOAD_PIPELINE = -0x4f4c0001,
	/*
	 * struct fi_onload_traffic[FI_ONLOAD_LINK_COUNT], indexed by link, or its first entries.
	 * Read only.
	 */
	FI_OPT_ONLOAD_TRAFFIC = -0x4f4c0002,
	/* A size_t, at first 1. With 0, fi_close drops what is undelivered instead of waiting. */
	FI_OPT_ONLOAD_LINGER = -0x4f4c0003,
};

/* A flag of fi_trecvmsg: its one iovec has a sink's address, and the most that the sink takes. */
#define FI_ONLOAD_SINK (UINT64_C(1) << 63)

/* Takes a message piece by piece, in place of a buffer. */
struct fi_onload_sink {
	/* It may run on any thread, and must neither block nor call libfabric. */
	void (*take)(struct fi_onload_sink *sink, size_t offset, const void *data, size_t length);
};

enum fi_onload_link {
	FI_ONLOAD_LINK_SHM,
	FI_ONLOAD_LINK_RC,
	FI_ONLOAD_LINK_UD,
	FI_ONLOAD_LINK_UDP,
	FI_ONLOAD_LINK_TCP,
	FI_ONLOAD_LINK_COUNT,
};

/* What an endpoint has moved over one link. A send, read, write or atomic is one message. */
struct fi_onload_traffic {
	uint64_t tx_messages;
	uint64_t tx_bytes;
	uint64_t rx_messages;
	uint64_t rx_bytes;
	/* The reads and writes among tx_messages that used no CPU at their target. */
	uint64_t rdma_operations;
};

#ifdef __cplusplus
}
#endif

#endif

/*
 * The counters that other processes read. Only a domain's baton holder writes a record, with plain
 * aligned stores; a reader sees each value whole, but not all from one instant.
 */
#ifndef OL_STATS_LAYOUT_H
#define OL_STATS_LAYOUT_H

#include <stdint.h>

#define OL_STATS_VERSION 1
#define OL_STATS_LINKS 4  /* indexed by enum ol_link_kind */
#define OL_STATS_SIZES 65 /* bucket n: lengths of n significant bits */
#define OL_STATS_WAITING 8
#define OL_STATS_HOST_MAX 64

enum ol_stats_class {
	OL_CLASS_MSG,
	OL_CLASS_TAGGED,
	OL_CLASS_READ,
	OL_CLASS_WRITE,
	OL_CLASS_ATOMIC,
	OL_CLASSES,
};

enum ol_stats_fallback {
	OL_FALLBACK_LINK,	   /* a better link did not work for a peer */
	OL_FALLBACK_NO_CROSS_COPY, /* process_vm_readv was denied */
	OL_FALLBACK_NO_PIN,	   /* memory could not be registered, so data was staged */
	OL_FALLBACK_QUEUE_PAIRS,   /* past the limit, a peer uses ud */
	OL_FALLBACKS,
};

struct ol_stats_flow {
	uint64_t messages;
	uint64_t bytes;
};

/* Traffic between one endpoint and one peer over one link. */
struct ol_stats_peer {
	/* By who started the operation: a read that this side posts counts in `tx`. */
	struct ol_stats_flow tx[OL_CLASSES];
	struct ol_stats_flow rx[OL_CLASSES];
	uint64_t rdma_operations;
	uint64_t incarnation; /* the peer endpoint's */
	uint8_t gid[16];
	int32_t rank; /* -1: unknown */
	uint16_t lid;
	uint8_t link;
	uint8_t reserved;
	char host[OL_STATS_HOST_MAX];
};

/* An operation that has not completed. */
struct ol_stats_waiting {
	uint64_t since; /* CLOCK_MONOTONIC nanoseconds when it was first seen waiting; 0: unused */
	uint64_t serial;
	uint64_t tag;
	uint64_t ignore;
	uint64_t length;
	int64_t address;   /* the peer's fi_addr_t; -1: any */
	int32_t rank;	   /* -1: any or unknown */
	uint8_t operation; /* enum ol_stats_class */
	uint8_t is_receive;
	uint8_t reserved[2];
};

struct ol_stats_endpoint {
	uint64_t incarnation;
	uint64_t sizes[OL_STATS_SIZES]; /* of operations started here */
	uint64_t resends;
	uint64_t stalls; /* times that sends began to wait for room */
	uint64_t peer_failures;
	uint64_t fallbacks[OL_FALLBACKS];
	uint64_t buffer_bytes;	   /* held by links and stages */
	uint64_t frames_by_engine; /* of the protocol's, other than short messages */
	uint64_t frames_by_caller;
	uint8_t gid[16];
	uint16_t lid;
	uint8_t device_port; /* 0: no RDMA device */
	uint8_t reserved[5];
	char device[64];

	/* Refreshed while the application waits. */
	uint64_t refreshed_at;
	uint64_t posted_receives;
	uint64_t unexpected_messages;
	uint64_t unexpected_bytes;
	uint64_t pending_operations;
	struct ol_stats_waiting waiting[OL_STATS_WAITING]; /* the oldest */
};

#endif

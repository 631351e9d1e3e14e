/*
 * The counters that other processes read. Only a domain's baton holder writes a record, with plain
 * aligned stores; a reader sees each value whole, but not all from one instant.
 *
 * A process publishes a struct ol_stats_area in a sealed memfd (see stats/publish.h). Any change to
 * these structures needs a new OL_STATS_VERSION.
 */
#ifndef OL_STATS_LAYOUT_H
#define OL_STATS_LAYOUT_H

#include <stdint.h>

#define OL_STATS_MAGIC UINT64_C(0x74617473646c6e6f)
#define OL_STATS_VERSION 2
#define OL_STATS_LINKS 5 /* indexed by enum ol_link_kind */
#define OL_STATS_LINK_NAMES                                                                        \
	{                                                                                          \
		"shm", "rc", "ud", "udp", "tcp"                                                    \
	}
#define OL_STATS_SIZES 65 /* bucket n: lengths of n significant bits */
#define OL_STATS_WAITING 8
#define OL_STATS_RAILS 8 /* adapter ports, and then IP interfaces */
#define OL_STATS_HOST_MAX 64
#define OL_STATS_NAME_MAX 64
#define OL_STATS_ENDPOINTS 512
#define OL_STATS_PEERS 65536

enum ol_stats_class {
	OL_CLASS_MSG,
	OL_CLASS_TAGGED,
	OL_CLASS_READ,
	OL_CLASS_WRITE,
	OL_CLASS_ATOMIC,
	OL_CLASSES,
};

enum ol_stats_fallback {
	OL_FALLBACK_LINK,	 /* a better link did not work for a peer */
	OL_FALLBACK_NO_CMA,	 /* process_vm_readv was denied */
	OL_FALLBACK_NO_REG,	 /* memory could not be registered, so data was staged */
	OL_FALLBACK_QUEUE_PAIRS, /* past the limit, a peer uses ud */
	OL_FALLBACK_FAIL_OVER,	 /* a peer's traffic moved off a path that had broken */
	OL_FALLBACK_RETURN,	 /* and moved back to a better one */
	OL_FALLBACKS,
};

struct ol_stats_flow {
	uint64_t messages;
	uint64_t bytes;
};

/* Traffic between one endpoint and one peer over one link and rail. */
struct ol_stats_peer {
	/* By who started the operation: a read that this side posts counts in `tx`. */
	_Alignas(64) struct ol_stats_flow tx[OL_CLASSES];
	struct ol_stats_flow rx[OL_CLASSES];
	uint64_t rdma_operations;
	uint64_t incarnation; /* the peer endpoint's */
	uint8_t gid[16];
	int32_t rank; /* -1: unknown */
	uint16_t lid;
	uint8_t link;
	uint8_t rail; /* its place in the endpoint's rails, plus one; 0: none */
	char host[OL_STATS_HOST_MAX];

	/* Kept by stats.c. */
	uint64_t serial;   /* tells the users of one slot apart; 0: unused */
	uint64_t endpoint; /* the serial of the endpoint that has it open; 0: closed */
	uint8_t local_gid[16];
	uint16_t local_lid;

	uint8_t displaced;	/* it has left a better path, or could not use an adapter */
	uint64_t striped_bytes; /* of the above, which went in pieces over any rail */
};

/* The traffic of several peers over one link. */
struct ol_stats_totals {
	struct ol_stats_flow tx[OL_CLASSES];
	struct ol_stats_flow rx[OL_CLASSES];
	uint64_t rdma_operations;
};

struct ol_stats_rail {
	char name[48];		/* a device and port, or an IP address; empty: unused */
	uint64_t connections;	/* that were made over it for peers' frames */
	uint64_t striped_bytes; /* of long transfers, sent and received */
	uint64_t other_bytes;	/* of closed peers; see ol_stats_unstriped */
};

/* An operation that has not completed. */
struct ol_stats_waiting {
	uint64_t since; /* CLOCK_MONOTONIC nanoseconds when it was first seen waiting; 0: unused */
	uint64_t serial;
	uint64_t tag;
	uint64_t ignore;
	uint64_t length;
	int64_t address;      /* the peer's fi_addr_t; -1: any */
	uint64_t incarnation; /* the peer endpoint's; 0: any or unknown */
	int32_t rank;	      /* -1: any or unknown */
	uint8_t operation;    /* enum ol_stats_class */
	uint8_t is_receive;
	uint8_t is_probe;
	uint8_t reserved;
};

struct ol_stats_endpoint {
	_Alignas(64) uint64_t incarnation;
	uint64_t sizes[OL_STATS_SIZES]; /* of operations started here */
	uint64_t resends;
	uint64_t stalls; /* times that sends began to wait for room */
	uint64_t peer_failures;
	uint64_t fallbacks[OL_FALLBACKS];
	uint64_t buffer_bytes;	   /* held by links and stages */
	uint64_t frames_by_engine; /* of the protocol's, other than short messages */
	uint64_t frames_by_caller;
	uint64_t collectives; /* that have ended here */
	uint64_t collective_failures;
	uint8_t gid[16];
	uint16_t lid;
	uint8_t device_port; /* 0: no RDMA device */
	uint8_t reserved[5];
	char device[64];
	struct ol_stats_rail rails[OL_STATS_RAILS];

	/* Refreshed while the application waits. */
	/* UINT64_MAX while it is blocked, so that what follows stays valid. */
	uint64_t refreshed_at;
	uint64_t posted_receives;
	uint64_t unexpected_messages;
	uint64_t unexpected_bytes;
	uint64_t pending_operations;
	struct ol_stats_waiting waiting[OL_STATS_WAITING]; /* the oldest */

	/* The latest FI_PEEK, while it is repeated in vain. */
	struct ol_stats_waiting probe;
	uint64_t probed_at;

	/* Kept by stats.c. */
	uint64_t serial; /* 0: unused */
	struct ol_stats_totals closed_peers[OL_STATS_LINKS];
};

/* Who a process is, from its launcher's environment. */
struct ol_identity {
	int32_t rank; /* -1: unknown */
	int32_t size; /* of the job, in ranks; -1: unknown */
	char host[OL_STATS_HOST_MAX];
	char job[OL_STATS_NAME_MAX];
	char job_name[OL_STATS_NAME_MAX];
	char launcher[16];
};

/* How every published file begins. The first two fields are the same in all versions. */
struct ol_stats_preamble {
	uint64_t magic;
	uint32_t version;
	int32_t pid;
	uint64_t started_at; /* CLOCK_MONOTONIC nanoseconds */
	struct ol_identity identity;
};

struct ol_stats_process {
	struct ol_stats_preamble preamble;
	/* Odd while counts move from a record into the totals below: a reader then tries again. */
	uint64_t moves;
	uint32_t endpoint_slots; /* no slot past these has been used */
	uint32_t peer_slots;
	uint64_t unpublished; /* open records that found no slot; their counts appear at close */
	uint64_t pinned_bytes;
	uint64_t engine_wakeups;
	int32_t engine_cpu; /* at its last wake-up; -1: none yet */
	uint32_t reserved;
	struct ol_stats_totals forgotten_peers[OL_STATS_LINKS]; /* closed, and in no slot */
	struct ol_stats_endpoint closed_endpoints;		/* the sum of their counters */
};

/* Sparse: only the pages of slots that were used take memory. */
struct ol_stats_area {
	struct ol_stats_process process;
	struct ol_stats_endpoint endpoints[OL_STATS_ENDPOINTS];
	struct ol_stats_peer peers[OL_STATS_PEERS];
};

_Static_assert(sizeof(struct ol_stats_peer) == 320 && sizeof(struct ol_stats_endpoint) == 2816 &&
		       sizeof(struct ol_stats_process) == 3968,
	       "other programs read these: change OL_STATS_VERSION with them");

#endif

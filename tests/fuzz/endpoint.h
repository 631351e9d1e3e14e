/* An endpoint over mock links that send nothing anywhere, with a clock and dice of its own. */
#ifndef FUZZ_ENDPOINT_H
#define FUZZ_ENDPOINT_H

#include "proto/cm/cm.h"
#include "proto/connected/connected.h"
#include "proto/rma/rma.h"
#include "tests/fuzz/fuzz.h"

#define REGIONS 3
#define POSTS_MAX 32
#define FOREIGN_MARK 0xbad /* the LID in every name that another user gives, and in no other */

enum {
	READS = 1 << 0,	 /* the link can read a peer's memory at once */
	COPIES = 1 << 1, /* the link has pins and remote copies */
	UNORDERED = 1 << 2,
	DATAGRAM = 1 << 3,
	STRICT_ORDER = 1 << 4,
	SOCKET_NAMES = 1 << 5,
	/* A connected endpoint of either kind; both together make a listener. */
	CLIENT = 1 << 6,
	ACCEPTED = 1 << 7,
	LISTENER = CLIENT | ACCEPTED,
};

/* What the links refuse for now. */
enum {
	NO_ROOM = 1 << 0,
	NO_REGS = 1 << 1,
	NO_COPIES = 1 << 2,
	NO_CHANNEL = 1 << 3,
	NO_START = 1 << 4,
	NO_CONTACT = 1 << 5,
};

extern struct world {
	unsigned traits;
	unsigned refusals;
	struct ol_proto_domain domain;
	struct ol_proto_ep ep;
	struct ol_av_table av_table;
	struct ol_receive_queue queue;
	struct ol_rx rx;
	struct ol_tx tx;
	struct ol_cq cq;
	struct ol_connected connected;
	struct ol_listener listener;
	struct ol_connect_request request; /* the listener's latest */
	struct ol_region regions[REGIONS]; /* an index is also the key */
	struct post {
		void *parts[2]; /* freed at its completion, so that any later use is caught */
		bool pending;
		bool transmits;
	} posts[POSTS_MAX];
	size_t post_count;
} world;

/* The peers' names. The first is in the address vector. */
extern const struct ol_name strangers[2];

void world_open(unsigned traits);
void world_close(void);

/* NULL if the endpoint knows nothing of it. */
struct ol_peer *world_peer(const struct ol_name *name);

/* Lets the endpoint work, once so much time has passed, and takes its completions. */
void world_run(uint64_t time);

/* A CM message from this peer that would be valid now, but for its proof. */
struct ol_cm_msg world_cm_msg(const struct ol_name *from, enum ol_cm_msg_type type,
			      enum ol_link_kind link);

/* Adds the proof, as a peer that has the key would. */
void world_prove(struct ol_cm_msg *msg);

/* `choice` picks the kind of operation and its flags. */
void world_post(unsigned choice, size_t length);

void world_close_region(unsigned index);

/* links.c */

/* Ends the oldest copy, if there is one. */
void links_end_copy(int error);

extern uint64_t links_regs; /* in use */

#endif

/* What the field tests add to the API tests' support: peers in processes that can be mistreated. */
#ifndef FIELD_FIELD_H
#define FIELD_FIELD_H

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/api/support/support.h"

enum {
	HUGE = 4 << 20
};

/* A peer in a child process, which waits for orders. */
struct remote {
	struct child child;
	fi_addr_t address;
	char name[NAME_BYTES];
	struct region region; /* of HUGE bytes */
};

/* Runs in the child. `parent` is the address of the peer that it was introduced to. */
typedef void order(struct peer *peer, fi_addr_t parent, size_t argument);

/* Only before the test has opened a peer. The child opens its own when it is introduced. */
struct remote start_remote(const struct options *options);
#define REMOTE(...) start_remote(&(struct options){__VA_ARGS__})
void introduce_remote(struct peer *peer, struct remote *remote);

void begin_order(const struct remote *remote, order *body, size_t argument);
void end_order(const struct remote *remote);
#define ORDER(remote, body, argument) HERE((begin_order(remote, body, argument), end_order(remote)))

/* Sends a message of this size there and back, and checks it. */
void echo(struct peer *peer, const struct remote *remote, size_t size);
#define ECHO(peer, remote, size) HERE(echo(peer, remote, size))

/* An order: sends an empty message with this tag, and waits for its delivery. */
void send_tag(struct peer *peer, fi_addr_t parent, size_t tag);

/* An order: makes the process's own IP sockets drop all that arrives, or stop doing so. */
void set_deaf(struct peer *peer, fi_addr_t parent, size_t deaf);

/* Removes the remote's address and inserts it again, which a loss of messages calls for. */
void reinsert(struct peer *peer, struct remote *remote);

/* Sends with tag 1 until one message is answered for. Returns how many failed first. */
unsigned reach(struct peer *a, fi_addr_t to);

/* Options for a fixed address. */
#define AT(port) .addr_format = FI_SOCKADDR_IN, .node = "127.0.0.1", .service = (port)

/* Each returns when the process is in that state. */
void stop_remote(const struct remote *remote);
void kill_remote(const struct remote *remote);
void finish_remote(const struct remote *remote);

/* Waits for an error with this context, whose text names the remote, as stderr does. */
void assert_lost(struct peer *peer, void *op_context, const struct remote *remote);

/* Takes all completions, which must be errors of injects or of sends that had completed. */
void drop_failed_injects(struct peer *peer);

/* Over verbs, spares each child the loading of libibverbs' drivers, which is slow in a guest. */
void load_drivers(void);

/* Polls for this long, mostly asleep. */
void idle(unsigned milliseconds);

/* How often the processes of this test have written this text to stderr. */
size_t times_said(const char *text);
#define was_said(text) (times_said(text) > 0)

/* Whether it is in a line that is printed at any log level. */
bool was_alerted(const char *text);

/* Entries of a folder such as /proc/self/fd. */
size_t count_entries(const char *folder);

/* Prints the time since `start`, and returns it. */
uint64_t report_time(const char *what, uint64_t start);

/* Payload that the peer's endpoint keeps for messages with no receive. */
size_t unexpected_bytes(const struct peer *peer);

/* Frames other than whole messages that the peer's endpoint has received. */
uint64_t control_frames(const struct peer *peer);

/* Bytes that the allocator has handed out. */
size_t heap_in_use(void);

#endif

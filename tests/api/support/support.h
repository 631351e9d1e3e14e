/* What the tests share. All that is opened or allocated here is released when the test ends. */
#ifndef API_SUPPORT_H
#define API_SUPPORT_H

#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#include "tests/api/support/test.h"

#define API_VERSION FI_VERSION(1, 17)
#define NAME_BYTES 64
#define USUAL_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV)
#define PROVIDER_KEYS (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED)
#define MR_BASIC 1 /* these two are deprecated under their own names */
#define MR_SCALABLE 2
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define ATOMIC_ORDER                                                                               \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

/* buffer.c */

/* Sizes that take the inject, single-frame and rendezvous paths. */
enum {
	SMALL = 40,
	MEDIUM = 5000,
	LARGE = 150001
};
extern const size_t path_sizes[3];
/* Sizes on both sides of each limit. */
extern const size_t edge_sizes[12];

#define FOR_EACH(item, array)                                                                      \
	for (const __typeof__((array)[0]) *(item) = (array); (item) < (array) + COUNT(array);      \
	     (item)++)

/* Zeroed, aligned to 64 bytes, and between guards that are checked when the test ends. */
void *blank(size_t size);
void *patterned(size_t size, uint64_t seed);
void fill_pattern(void *data, size_t size, uint64_t seed);
void assert_pattern(const void *data, size_t size, uint64_t seed);
void assert_blank(const void *data, size_t size);
void free_buffers(void);
/* Waits, with no call to the provider, until the data is as wanted. */
void watch(const void *data, const void *wanted, size_t size);

/* Cuts a buffer into `count` uneven parts, of which the second of three or more is empty. */
void split(void *data, size_t size, struct iovec *parts, size_t count);

/* peer.c */

/* Zero gives the usual: an enabled FI_EP_RDM with USUAL_CAPS, ordered sends and one tagged CQ. */
struct options {
	uint32_t version;
	enum fi_ep_type type;
	uint64_t caps;
	uint64_t more_caps;
	uint64_t more_order;
	bool unordered;
	uint64_t mode;
	uint64_t tx_flags;
	uint64_t rx_flags;
	enum fi_threading threading;
	bool caller_keys;
	int mr_mode; /* instead of those */
	uint32_t addr_format;
	const char *node; /* of the endpoint itself */
	const char *service;
	const char *domain;
	const char *links; /* instead of the configured one */
	struct fi_av_attr av;
	struct fi_cq_attr cq;
	bool selective;
	enum {
		ENABLED,
		BOUND,
		NO_ENDPOINT
	} state;
};

/* An endpoint with a domain of its own. */
struct peer {
	struct options options;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_eq *eq; /* only for FI_EP_MSG */
	struct fid_ep *ep;
	struct fid *owned[320];
	size_t owned_count;
	/* Completions that were read while waiting for another. */
	struct completion *early;
	size_t early_count;
	struct {
		const struct peer *peer;
		fi_addr_t address;
	} contacts[8];
	size_t contact_count;
	uint64_t next_key;
	bool away; /* progress() leaves it alone */
};

struct fi_info *make_hints(const struct options *options);
struct peer *open_peer(const struct options *options);
#define PEER(...) HERE(open_peer(&(struct options){__VA_ARGS__}))

/* Declares two peers with the same options that know each other. */
#define PAIR(first, second, ...)                                                                   \
	struct peer *first = PEER(__VA_ARGS__);                                                    \
	struct peer *second = PEER(__VA_ARGS__);                                                   \
	introduce(first, second)
void introduce(struct peer *first, struct peer *second);

/* Inserts `other` into the peer's address vector, unless that was done before. */
fi_addr_t address_of(struct peer *peer, const struct peer *other);
fi_addr_t insert_endpoint(struct fid_av *av, struct fid_ep *ep);
fi_addr_t insert_name(struct fid_av *av, const void *name);

/* fi_shutdown, while the other peers are polled. */
int shut_down(struct peer *peer, struct fid_ep *ep);

/* Has the object closed with the peer, or earlier by release(). */
void own(struct peer *peer, struct fid *fid);
void release(struct peer *peer, struct fid *fid);
/* As release(), where fi_close may fail. Returns its result. */
int close_owned(struct peer *peer, struct fid *fid);

struct fid_cq *open_cq(struct peer *peer, struct fi_cq_attr attr);
struct fid_eq *open_eq(struct peer *peer, enum fi_wait_obj wait);
struct fid_cntr *open_counter(struct peer *peer, enum fi_wait_obj wait);
/* For a peer in state BOUND. */
struct fid_cntr *count_events(struct peer *peer, uint64_t events);
/* A further endpoint on the peer's address vector, not yet enabled. */
struct fid_ep *open_endpoint(struct peer *peer, struct fi_info *info, struct fid_cq *cq);

struct fi_onload_traffic traffic(struct fid_ep *ep, enum fi_onload_link link);

/* Fails on a completion that nobody asked for, and on traffic over a link that is not allowed. */
void close_peer(struct peer *peer);
/* Returns how many messages the peers of this test moved over the configured link. */
uint64_t close_peers(void);
/* For a forked child, which must not touch its parent's. */
void forget_peers(void);

/* Polls each peer once, taking no completion. */
void progress(void);
/* Polls for a moment, so that what must not happen has its chance. */
void settle(void);

/* Repeats a call for as long as it gives -FI_EAGAIN. */
#define POST(call)                                                                                 \
	do {                                                                                       \
		ssize_t posted;                                                                    \
		while ((posted = HERE(call)) == -FI_EAGAIN)                                        \
			progress();                                                                \
		assert_code(posted, 0);                                                            \
	} while (0)

#define UNTIL(condition)                                                                           \
	while (!HERE(condition))                                                                   \
	progress()

/* transfer.c */

struct completion {
	struct fi_cq_err_entry entry;
	fi_addr_t source;
};

static inline void *context(uintptr_t number)
{
	return (void *)(number + 1);
}

#define SENT context(1 << 30)
#define RECEIVED context(1 << 29)

/* Reads one entry of a tagged CQ, if there is one. */
bool read_completion(struct fid_cq *cq, struct completion *completion);
struct completion next_in(struct fid_cq *cq);
/* Waits for the oldest completion with this context, and keeps the others for later. */
struct completion outcome(struct peer *peer, void *op_context);
struct fi_cq_err_entry outcome_of(struct peer *peer, void *op_context, int error);
#define DONE(peer, op_context) HERE(outcome_of(peer, op_context, 0))
#define FAILED(peer, op_context, error) HERE(outcome_of(peer, op_context, error))
void assert_no_completion(struct peer *peer);

/* As a tag below, this stands for the untagged calls. */
#define UNTAGGED UINT64_MAX
extern const uint64_t both_kinds[2];
uint64_t kind_flag(uint64_t tag);

struct message {
	void *data;
	size_t size;
	const struct iovec *parts; /* instead of data and size */
	size_t part_count;
	uint64_t tag;
	uint64_t ignore;
	uint64_t cq_data;
	uint64_t flags;
	void *context; /* SENT or RECEIVED unless given */
};

ssize_t try_send(struct fid_ep *ep, fi_addr_t to, const struct message *message);
ssize_t try_receive(struct fid_ep *ep, fi_addr_t from, const struct message *message);
void post_send(struct peer *peer, const struct peer *to, const struct message *message);
void post_receive(struct peer *peer, const struct peer *from, const struct message *message);
#define MESSAGE(...) (&(struct message){__VA_ARGS__})
#define SEND(peer, to, ...) HERE(post_send(peer, to, MESSAGE(__VA_ARGS__)))
#define RECEIVE(peer, ...) HERE(post_receive(peer, NULL, MESSAGE(__VA_ARGS__)))
#define RECEIVE_FROM(peer, from, ...) HERE(post_receive(peer, from, MESSAGE(__VA_ARGS__)))

/* Moves and checks one message. With ordered sends, all that were sent before it have arrived. */
void exchange(struct peer *from, struct peer *to, size_t size);
#define ARRIVE(from, to) HERE(exchange(from, to, 0))

struct region {
	struct fid_mr *mr;
	uint8_t *data;
	uint64_t address;
	uint64_t key;
};

struct region expose_memory(struct peer *peer, void *data, size_t size, uint64_t access);
struct region expose(struct peer *peer, size_t size);

struct access {
	const struct region *region;
	uint64_t offset;
	void *data;
	size_t size;
	uint64_t cq_data;
	uint64_t flags;
	void *context; /* SENT unless given */
};

void post_write(struct peer *peer, const struct peer *target, const struct access *access);
void post_read(struct peer *peer, const struct peer *target, const struct access *access);
/* Adds the 64-bit words in `data`, and fetches the old ones into `old` unless that is NULL. */
void post_add(struct peer *peer, const struct peer *target, uint64_t *old,
	      const struct access *access);
#define WRITE(peer, target, ...) HERE(post_write(peer, target, &(struct access){__VA_ARGS__}))
#define READ(peer, target, ...) HERE(post_read(peer, target, &(struct access){__VA_ARGS__}))
#define ADD(peer, target, old, ...) HERE(post_add(peer, target, old, &(struct access){__VA_ARGS__}))

/* process.c */

/* With ONLOAD_LONG. */
bool at_full_scale(void);

uint64_t now_ms(void);
void pause_us(unsigned microseconds);

/* Like fork, but the child cannot outlive its parent. */
pid_t fork_dependent(void);

/* `socket` is each side's end of a connection between the two. */
struct child {
	pid_t pid;
	int socket;
};

/* Only before the test has opened a peer. */
struct child spawn(void (*body)(int socket));
void join(struct child child);

/* Both poll the peers while they wait. */
void tell(int socket, const void *data, size_t size);
void hear(int socket, void *data, size_t size);
void meet(int socket);
fi_addr_t swap_names(struct peer *peer, int socket);

#endif

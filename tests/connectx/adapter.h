/*
 * The software ConnectX: one process plays every adapter and the fabric between them. It reads
 * and writes the queues that libmlx5 builds in its clients' memory.
 */
#ifndef OL_TESTS_CONNECTX_ADAPTER_H
#define OL_TESTS_CONNECTX_ADAPTER_H

#include <infiniband/mlx5dv.h>
#include <rdma/mlx5-abi.h>
#include <sys/uio.h>
#include <uthash.h>

#include "base/clock.h"
#include "base/list.h"
#include "tests/connectx/control.h"

#define GIDS_MAX 8
#define PKEYS_MAX 4
#define PIECES_MAX 64 /* of a scatter or gather list */
#define PAGE 4096
#define STATIC_UARS 8 /* doorbell pages that every context maps; thread domains add more */
#define UARS_MAX 24
#define BF_HALF 256 /* bytes of one of a BlueFlame register's two buffers */
#define PSN_MASK 0xffffffU

/* docs/connectx.md describes each of these, with its default. */
/* clang-format off */
#define SETTINGS(X) \
	X(roce, 0) \
	X(iwarp, 0) \
	X(state, IBV_PORT_ACTIVE) \
	X(lid, 0) \
	X(mtu, 4096) \
	X(speed, 64) \
	X(numa, 0) \
	X(grh, 0) \
	X(fabric, 0) \
	X(tclass, 0) \
	X(management, 0) \
	X(vendor, 0x2c9) \
	X(denied, 0) \
	X(max_qp, 131072) \
	X(max_qp_wr, 32768) \
	X(max_cqe, 4194303) \
	X(max_srq, 1 << 23) \
	X(max_srq_wr, 32767) \
	X(max_ah, 1 << 30) \
	X(max_reads, 16) \
	X(max_mw, 1 << 24) \
	X(mw_refused, 0) \
	X(odp_refused, 0) \
	X(odp_fails, 0) \
	X(bind_fails, 0) \
	X(send_inv_fails, 0) \
	X(scatter_fails, 0) \
	X(arp_timeouts, 0) \
	X(flush_ms, 0) \
	X(loss_out, 0) \
	X(loss_in, 0) \
	X(rate, 0) \
	X(hold, 0) \
	X(fatal, 0) \
	X(any_memlock, 0)
#define COUNTERS(X) \
	X(opens) \
	X(requests) \
	X(blocks) \
	X(reads) \
	X(writes) \
	X(binds) \
	X(invalidations) \
	X(remote_invalidations) \
	X(receives) \
	X(completions) \
	X(scattered) \
	X(rnr) \
	X(dropped) \
	X(bytes) \
	X(registrations) \
	X(regions) \
	X(relaxed) \
	X(locked) \
	X(queue_pairs) \
	X(queue_pair_bytes) \
	X(handles) \
	X(last_sl) \
	X(last_tclass)
/* clang-format on */

#define SETTING_FIELD(name, value) uint64_t name;
#define COUNTER_FIELD(name) uint64_t name;

/* An adapter with one port, as a ConnectX shows each of its ports. */
struct device {
	struct ol_list node;
	char host[64];
	char name[64];
	unsigned number;
	uint64_t inode; /* of its node in /dev/infiniband */
	bool removed;
	struct {
		SETTINGS(SETTING_FIELD)
	} set;
	struct {
		COUNTERS(COUNTER_FIELD)
	} count;
	union ibv_gid gids[GIDS_MAX];
	bool roce_v1[GIDS_MAX];
	uint16_t pkeys[PKEYS_MAX];
	uint64_t busy_until; /* under a rate limit */
};

/* A descriptor that carries events. The adapter keeps the client's end too, to take events back. */
struct event_file {
	struct ol_list node;
	int ours;
	int theirs;
	uint32_t inode;
	size_t record_size;
};

/* A client's connection. It has a device once it has opened one. */
struct context {
	struct ol_list node;
	int socket;
	int pidfd;
	pid_t pid;
	struct device *device;
	uint64_t memlock;
	uint64_t locked;
	int uar_fd;
	char *uars;
	unsigned uar_count;
	unsigned next_bfreg;
	struct event_file *async;
	struct ol_list event_files;
	struct ol_list objects; /* oldest first */
	struct ol_list qps;
	struct ol_list cqs;
};

enum kind {
	PD,
	AH,
	MR,
	MW,
	CQ,
	SRQ,
	QP
};

/* Its handle is also its queue number, or the index of its key. */
struct object {
	uint32_t handle;
	enum kind kind;
	struct context *context;
	struct ol_list node;
	struct object *uses[4]; /* the first is its protection domain */
	unsigned users;
	uint64_t user_handle; /* names it in events */
	uint32_t async_events;
	uint64_t locked;
	UT_hash_handle hh;
};

/* A memory region, or a window on one. */
struct mkey {
	struct object object;
	uint32_t key;
	bool valid;
	unsigned access;
	uint64_t iova;
	uint64_t length;
	uint64_t address; /* of a region: in the process; of a window: in its region */
	uint32_t region_key;
	uint32_t qpn; /* the only queue pair that may use a window */
};

struct cq {
	struct object object;
	struct ol_list node;
	uint64_t buffer;
	uint64_t record; /* the doorbell record */
	uint32_t size;
	uint32_t entry_size;
	uint32_t produced;
	uint32_t consumed;  /* as last read */
	uint32_t solicited; /* the value of `produced` after the latest solicited entry */
	uint32_t arm_word;
	uint32_t fired; /* the sequence number of the arming that gave the latest event */
	uint32_t events;
	bool ignores_overrun;
	bool broken;
	struct event_file *channel;
};

/* A receive queue: a linked list if it is shared, else a ring. */
struct rq {
	uint64_t buffer;
	uint64_t record;
	uint32_t size;
	uint32_t stride;
	uint16_t taken;
	uint16_t head;
};

struct srq {
	struct object object;
	struct rq rq;
	uint32_t limit;
};

struct path {
	union ibv_gid gid;
	uint16_t lid;
	uint8_t gid_index;
	uint8_t tclass;
	bool global;
};

struct piece {
	uint64_t address;
	uint32_t length;
	uint32_t key;
};

/* A work request that has been fetched from its send queue. */
struct request {
	struct ol_list node;
	uint16_t index;
	uint8_t opcode;
	uint8_t flags;
	uint32_t immediate; /* big-endian */
	uint8_t syndrome;   /* not 0: it has failed */
	bool executed;
	uint64_t length;
	uint64_t moved;
	uint64_t remote_address;
	uint32_t remote_key;
	const void *operands; /* what follows the addresses: an atomic's, a datagram's or a UMR's */
	const char *inline_data;
	uint32_t inline_length;
	unsigned piece_count;
	struct piece pieces[PIECES_MAX];
	_Alignas(16) char bytes[];
};

struct qp {
	struct object object;
	struct ol_list node;
	struct ol_list active; /* on the list of those with work */
	enum ibv_qp_type type;
	struct ib_uverbs_query_qp_resp attr;
	uint32_t user_index;
	bool scatters; /* short messages arrive inside their completions */
	struct cq *send_cq;
	struct cq *recv_cq;
	struct srq *srq;
	struct rq rq;
	uint64_t sq_buffer;
	uint32_t sq_blocks;
	uint16_t fetched;
	struct ol_list requests; /* not yet completed */
	uint64_t wait_until;
	unsigned tries;
	unsigned rnr_tries;
	uint64_t flush_at; /* 0, or when the queue pair's move to the error state ends */
	bool holds_receive;
	uint16_t held_receive;
};

/* objects.c */
extern struct ol_list contexts;

/* NULL unless the handle names an object of that kind. */
void *object_find(uint32_t handle, enum kind kind);
void *object_owned(const struct context *context, uint32_t handle, enum kind kind);
/* Locks the pages of that range. NULL if the process may lock no more. */
void *object_new(struct context *context, enum kind kind, size_t size, uint64_t address,
		 uint64_t length);
void object_use(struct object *object, struct object *used);
/* Returns the number of its asynchronous events that the client has read. */
uint32_t object_free(struct object *object);
/* Takes everything from a context but its socket. */
void context_clear(struct context *context);

/* devices.c */
extern struct ol_list devices;

bool devices_control(char *line, char *answer, size_t size);
/* The device that a packet from `from` reaches, or NULL if it is lost. */
struct device *fabric_route(struct device *from, const struct path *path);
/* The device that has the address, whether or not packets get there. */
struct device *fabric_find(const struct device *from, const struct path *path);
struct path path_of(const struct ib_uverbs_qp_dest *dest);

/* sysfs.c */
void sysfs_publish(struct device *device);
void sysfs_withdraw(const struct device *device);

/* commands.c. Each returns 0 or an errno value. */
int command_open(struct context *context, const struct cx_request *request, struct cx_reply *reply);
int command_map(struct context *context, uint64_t offset, struct cx_reply *reply);
int command_run(struct context *context, const struct cx_request *request, struct cx_reply *reply,
		int *fd);
/* Checks a path as the kernel does, and on RoCE resolves its neighbour. */
int command_resolve(struct device *device, const struct path *path, struct cx_reply *reply);

/* qp.c */
int qp_create(struct context *context, const void *command, struct cx_reply *reply);
int qp_modify(struct context *context, const void *command, struct cx_reply *reply);
void qp_reset(struct qp *qp);
void qp_fail(struct qp *qp);

/* events.c */
struct event_file *event_file_new(struct context *context, size_t record_size);
void event_file_free(struct event_file *file);
bool event_post(const struct event_file *file, uint64_t element, enum ibv_event_type type);
/* Takes back the unread events of an element, and returns their number. */
uint32_t event_recall(const struct event_file *file, uint64_t element);
void event_of_object(struct object *object, enum ibv_event_type type);
void event_of_device(const struct device *device, enum ibv_event_type type);

/* memory.c */
bool dma_read(const struct context *context, uint64_t address, void *to, size_t length);
bool dma_write(const struct context *context, uint64_t address, const void *from, size_t length);
/* The address in the process, or 0 if the key does not allow this access. */
uint64_t key_translate(const struct qp *qp, uint32_t key, uint64_t address, uint64_t length,
		       unsigned access);
/* Copies between `data` and part of a list of local pieces. False if a key is wrong. */
bool pieces_copy(const struct qp *qp, const struct piece *pieces, unsigned count, uint64_t offset,
		 char *data, size_t length, bool scatter);
unsigned pieces_parse(const struct mlx5_wqe_data_seg *segments, size_t count, struct piece *pieces,
		      uint64_t *length);
bool window_update(const struct qp *qp, const struct request *request);
bool window_invalidate(const struct qp *qp, uint32_t key);

/* completion.c */
void cq_read_arming(struct cq *cq);
/* `data`, if not NULL, is a message that goes inside the entry. */
void cq_push(struct cq *cq, const struct qp *qp, struct mlx5_cqe64 entry, const void *data,
	     bool solicited);
void cq_push_error(struct cq *cq, const struct qp *qp, unsigned opcode, uint16_t index,
		   uint8_t syndrome);

/* responder.c */
enum {
	ACKNOWLEDGED = 0,
	NOT_READY = 0x100
}; /* other answers are the requester's syndrome */

/* A message, or the immediate data of a write. `header` is a datagram's route header, or NULL. */
unsigned responder_receive(struct qp *qp, const struct qp *from, const struct request *request,
			   char *data, const struct ibv_grh *header);
/* Fails the queue pair, as a responder does that refuses a request. */
unsigned responder_refuse(struct qp *qp, uint8_t syndrome);
void responder_hold_receive(struct qp *qp);
void responder_flush(struct qp *qp);

/* requester.c */
void requester_wake(struct qp *qp);
/* Serves doorbells and work. Returns whether there was any, and may lower `*deadline`. */
bool requester_turn(uint64_t *deadline);

#endif

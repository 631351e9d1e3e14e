/*
 * An iface is all that one endpoint has on a device: a completion queue, its poller, the buffers,
 * and the two links. A frame on rc belongs to its queue pair's channel. One on ud carries its
 * receiver's token as immediate data, and token 0 marks a handshake message.
 */
#ifndef OL_LINK_VERBS_IFACE_H
#define OL_LINK_VERBS_IFACE_H

#include "base/table.h"
#include "link/verbs/ah.h"
#include "link/verbs/device.h"
#include "link/verbs/mw.h"
#include "link/verbs/srq.h"
#include "link/verbs/tx.h"

#define OL_POLL_BATCH 16

/* The part of a channel that both links have. */
struct ol_verbs_channel {
	struct ol_channel channel;
	struct ol_entry entry;
	struct ol_verbs_iface *iface;
};

/* An rc channel's key is the number of its queue pair. */
OL_INLINE uint64_t ol_ud_channel_key(uint32_t token)
{
	return UINT64_C(1) << 32 | token;
}

struct ol_rc_channel {
	struct ol_verbs_channel common;
	struct ol_sq sq;
	struct ol_mw_pool mws;
	union {
		struct ol_name *peer; /* until it has started */
		struct ol_list node;
	};
	uint32_t token;
	uint16_t swept;	       /* the queue's serial number at the last sweep */
	uint16_t last_message; /* the serial number of the last frame with OL_FRAME_MESSAGE */
	bool started;
	atomic_bool destroyed;
};

struct ol_ud {
	struct ol_link link;
	struct ol_sq sq;
	struct ol_ah_cache ah_cache;
	uint16_t last_by_retired;    /* no later request goes by a retired handle */
	struct ol_list pending_msgs; /* handshake messages that wait for a handle */
	unsigned pending_count;
	struct ol_work_item resolve;
	struct ol_timer repair;
};

struct ol_rc {
	struct ol_link link;
	atomic_size_t qp_count;
	size_t qp_max;
	struct ol_list started;
	struct ol_list stopped; /* the completion queue may still name them */
	struct ol_timer reap;
	struct ol_mw_maker windows;
};

struct ol_verbs_iface {
	struct ol_poller poller;
	struct ol_mlx5_cq mlx5_cq; /* on the direct path */
	struct ibv_cq *completions;
	struct ol_table channels;
	uint32_t ud_qpn;
	struct ol_srq srq;
	struct ibv_wc polled[OL_POLL_BATCH];
	struct ol_verbs_tx tx;

	struct ol_link_host *host;
	struct ol_device *device;
	struct ol_list node; /* the device's */
	struct ibv_comp_channel *channel;
	struct ol_fd_handler handler;
	bool armed[OL_ARM_ALL + 1];
	bool failed; /* its queues or its device have, for good */
	struct ol_ud ud;
	struct ol_rc rc;
};

/* Frames are delivered to a channel from the first of these calls to the second. */
int ol_verbs_iface_add(struct ol_verbs_channel *common);
void ol_verbs_iface_remove(struct ol_verbs_channel *common);

/* poll.c */
void ol_verbs_iface_init_poller(struct ol_verbs_iface *iface);
/* The iface of a further rail is polled only while it is in use. Call this on any use. */
void ol_verbs_iface_wake(struct ol_verbs_iface *iface);
/* Serves every completion that is there now. Not from inside the poller. */
void ol_verbs_iface_drain(struct ol_verbs_iface *iface);

/* What both links ask of a queue pair. */
struct ibv_qp_init_attr ol_verbs_iface_qp_attributes(const struct ol_verbs_iface *iface,
						     enum ibv_qp_type type, uint32_t depth,
						     uint32_t inline_data);

/* Fails its rc channels, and lets neither link make another. */
void ol_verbs_iface_fail(struct ol_verbs_iface *iface, const char *cause);

static inline bool ol_verbs_iface_is_up(const struct ol_verbs_iface *iface)
{
	return !iface->failed && !iface->device->down;
}

/* Tells the endpoint of its rail's address and state; `cause` is as for `rail_changed`. */
void ol_verbs_iface_announce(struct ol_verbs_iface *iface, const char *cause);

/* Whether one of its links may work for a peer. */
bool ol_verbs_iface_reaches(struct ol_verbs_iface *iface, enum ol_link_kind link,
			    const struct ol_name *peer);

void ol_verbs_iface_close(struct ol_verbs_iface *iface);

/* Returns 0 or an errno value; close it in either case. */
int ol_ud_open(struct ol_verbs_iface *iface);
void ol_ud_close(struct ol_verbs_iface *iface);

void ol_rc_open(struct ol_verbs_iface *iface);
void ol_rc_close(struct ol_verbs_iface *iface);

/* Asks queues that have sent nothing since the last sweep to give back what they hold. */
void ol_rc_sweep(struct ol_verbs_iface *iface);
void ol_rc_break_all(struct ol_verbs_iface *iface, const char *cause);

#endif

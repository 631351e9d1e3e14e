/* Writes, proves and checks CM messages. cm.h says what they mean. */
#ifndef OL_PROTO_CM_CM_MSG_H
#define OL_PROTO_CM_CM_MSG_H

#include "proto/core/peer.h"

/* A CM message that has come. */
struct ol_cm_arrival {
	struct ol_list node;
	struct ol_path path;   /* that it took, as this side sees it */
	struct ol_name sender; /* on that path's rail */
	struct ol_conn_fds fds;
	struct ol_cm_msg msg;
};

/* Derives the key from FI_ONLOAD_JOB_KEY; all zero, and false, without one. */
bool ol_job_key_read(uint8_t key[OL_JOB_KEY_SIZE]);

/* A message with the sender's fields filled in. */
struct ol_cm_msg ol_cm_msg_make(const struct ol_proto_ep *ep, enum ol_cm_msg_type type,
				const struct ol_name *to, uint64_t nonce);

/* The same for a known peer, with what this side remembers of their last connection. */
struct ol_cm_msg ol_cm_msg_for(const struct ol_peer *peer, enum ol_cm_msg_type type,
			       uint64_t nonce);

/* The same with its connection's path and token, for CONFIRM and ACCEPT. */
struct ol_cm_msg ol_cm_msg_with_param(const struct ol_peer *peer, enum ol_cm_msg_type type,
				      uint64_t nonce);

/*
 * Adds the proof: of the job key, and of the receiver's secret, or else the sender's. The result is
 * that of the link's `send_cm_msg`. `fds` may be NULL.
 */
int ol_cm_msg_send(const struct ol_proto_ep *ep, struct ol_link *cm_link, const struct ol_name *to,
		   struct ol_cm_msg *msg, const struct ol_conn_fds *fds);

bool ol_cm_msg_is_proved(const struct ol_proto_ep *ep, const struct ol_cm_msg *msg);

/*
 * A cookie shows that its bearer receives at the name that it gave, and lately. `epoch` ties it to
 * the connection that it may replace.
 */
uint64_t ol_cookie_make(const struct ol_proto_ep *ep, const struct ol_cm_msg *question,
			uint32_t epoch);
bool ol_cookie_is_fresh(const struct ol_proto_ep *ep, const struct ol_cm_msg *answer,
			uint32_t epoch);

#endif

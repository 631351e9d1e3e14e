/* What the protocols put on the wire; docs/wire.md describes it. All of it is little-endian. */
#ifndef OL_PROTO_WIRE_H
#define OL_PROTO_WIRE_H

#include "link/link.h"
#include "stage/pipe.h"

#define OL_WIRE_VERSION 5
#define OL_WIRE_MAGIC 0x646c6e6f /* "onld" */

enum ol_cm_msg_type {
	OL_CM_HELLO,	 /* initiator: a fresh nonce */
	OL_CM_CHALLENGE, /* responder: a cookie and its links; it keeps no state */
	OL_CM_CONFIRM,	 /* initiator: the cookie and its connection parameters */
	OL_CM_ACCEPT,	 /* either: has joined the half with token `echo`; its own parameters */
	OL_CM_REFUSE,
	OL_CM_RESET, /* either: has dropped the connection with token `echo` */
};

enum ol_refusal {
	OL_REFUSE_VERSION,
	OL_REFUSE_KEY,
	OL_REFUSE_STRANGER, /* this is another endpoint than the one named */
	OL_REFUSE_PIPELINE,
	OL_REFUSE_LINK, /* try another */
	OL_REFUSE_CLOSING,
	OL_REFUSE_LOST, /* a message from the sender to the receiver was lost; also in a RESET */
	OL_REFUSE_NO_SERVER, /* this endpoint cannot be reached by its socket address */
};

enum {
	OL_CM_NATIVE_KEYS = 1 << 0, /* the sender's region keys may carry the adapter's */
	OL_CM_DATAGRAM = 1 << 1,    /* the sender is an FI_EP_DGRAM endpoint */
	OL_CM_RETURNING = 1 << 2,   /* it has left a path that worked, for a better one */
	OL_CM_SWITCHED = 1 << 3,    /* it has tried another link in this handshake */
};

/* An endpoint with one rail of each family leaves out `rails.others`. */
struct ol_cm_msg {
	/* The fields up to `nonce` keep their place in every version. */
	uint32_t magic;
	uint16_t version;
	uint8_t type;
	uint8_t refusal;
	struct ol_name from;
	uint64_t nonce;

	uint64_t to; /* an incarnation; 0: whoever has the socket address */
	uint64_t cookie;
	uint32_t echo;
	int32_t rank;
	uint8_t link;
	uint8_t links; /* a bit for each that the sender could use */
	uint8_t flags;
	uint8_t credit_log; /* with `param`: as in the flags of OL_FLOW */
	/* Of the last connection between the two: its number, and the messages that it brought. */
	uint32_t last_connection;
	uint32_t last_received;
	/*
	 * The ids of the sender's session and of the receiver's, as far as it knows them; else 0.
	 */
	uint32_t session;
	uint32_t remote_session;
	uint32_t frames_taken; /* in that session, over earlier connections */
	uint8_t rail;	       /* the sender's, from which this message comes */
	uint8_t link_rail;     /* with `param`: the sender's rail for the channel */
	uint8_t remote_rail;   /* and the receiver's */
	uint8_t lane;	       /* 0, or one more than the lane's index at the sender */
	uint8_t allowed;       /* a bit for each link that the sender's settings allow */
	uint8_t reserved[3];
	struct ol_pipeline_wire wire;
	struct ol_conn_param param;
	char host[OL_STATS_HOST_MAX];
	uint8_t proof[32]; /* BLAKE2b of the rest, keyed with the job key and a secret */
	struct ol_rails rails;
};

#define OL_CM_MSG_MIN offsetof(struct ol_cm_msg, rails.others)
#define OL_CM_MSG_OLDEST 264 /* no version has had a shorter one */

enum ol_frame_type {
	OL_MESSAGE,	/* ol_wire_message, payload */
	OL_MESSAGE_RTS, /* ol_wire_message, uint64_t length, spans */
	OL_WRITE,	/* ol_wire_access, ranges, payload */
	OL_WRITE_RTS,	/* ol_wire_access, ranges, spans */
	OL_READ,	/* ol_wire_access, ranges, spans for the target to write to */
	OL_ATOMIC,	/* ol_wire_access, ranges, ol_wire_atomic, operands, values to compare */
	OL_CTS,		/* ol_wire_piece: send the first `bytes` of a rendezvous as OL_DATA */
	OL_DATA,	/* ol_wire_piece, payload that belongs at offset `bytes` */
	OL_DONE,	/* ol_wire_control: the operation has ended, with error `value` */
	OL_PING,	/* ol_wire_control: answer with OL_DONE, or with OL_PONG if `id` is 0 */
	OL_PONG,
	OL_FLOW, /* ol_wire_control: enum ol_flow_level in `value`, numbered by `id` */
	OL_BYE,	 /* ol_wire_control: has closed, having received `value` messages */
	/* ol_wire_piece: write the first `bytes` by CMA; `sender_id` is the split's */
	OL_CMA_SPLIT,
	OL_PERMIT, /* ol_wire_control: lifts OL_CONN_NO_RDMA for the token `id`; `value`: native
		      keys */
	OL_MESSAGE_FIRST, /* ol_wire_message, uint64_t length, the start of the payload */
	OL_MESSAGE_NEXT,  /* ol_wire_header, more of it */
	OL_READ_RTS,	  /* ol_wire_piece: answers OL_WIRE_STRIPED, and begins a rendezvous */
	OL_PIECE,   /* ol_wire_piece, spans: as OL_READ, for a part of the rendezvous `sender_id` */
	OL_CONNECT, /* ol_wire_connect, the application's data */
	OL_RKEY_QUERY,	/* ol_wire_region: `id` is the sender's token, and `address` is unused */
	OL_RKEY,	/* ol_wire_rkey: the answer, with that `id` */
	OL_RKEY_REVOKE, /* ol_wire_control: forget all such answers */
	OL_WRITTEN,	/* ol_wire_region: the adapter has served the write `id`, so count it */
	OL_FRAME_TYPES,
};

/* The flags of an OL_CONNECT: a step by which a connected endpoint gets its peer. */
enum ol_connect_step {
	OL_CONNECT_REQUEST, /* client to listener */
	OL_CONNECT_BUSY,    /* listener: the backlog is full, so ask again later */
	OL_CONNECT_REJECT,  /* listener */
	OL_CONNECT_TAKEN,  /* listener: an endpoint has the request, and may outlive the listener */
	OL_CONNECT_ACCEPT, /* that endpoint to the client */
	OL_CONNECT_READY,  /* client to that endpoint */
};

#define OL_CONNECT_DATA_MAX 256

enum {
	OL_WIRE_TAGGED = 1 << 0,
	OL_WIRE_DATA = 1 << 1,	  /* `data` is remote CQ data */
	OL_WIRE_FETCH = 1 << 2,	  /* of an atomic: return the old values */
	OL_WIRE_LAST = 1 << 3,	  /* of an atomic: the last piece */
	OL_WIRE_STRIPED = 1 << 4, /* of a read: its origin will fetch the data itself */
};

/* The flags of an OL_RKEY. With neither of the first two, the adapter cannot serve the region. */
enum {
	OL_RKEY_READ = 1 << 0,
	OL_RKEY_WRITE = 1 << 1,
	OL_RKEY_COUNTED = 1 << 2, /* OL_WRITTEN must follow each write */
};

enum ol_flow_level {
	OL_FLOW_FREE,
	OL_FLOW_RNDV, /* use rendezvous for all but the shortest messages */
	OL_FLOW_HOLD, /* send no message */
};

struct ol_wire_header {
	uint8_t type;
	uint8_t flags;
	uint8_t context; /* the receive context of a scalable endpoint */
	uint8_t ranges;
	/*
	 * In a request, the sender's operation (0: no answer wanted); in an answer, the
	 * receiver's.
	 */
	uint32_t id;
};

struct ol_wire_message {
	struct ol_wire_header header;
	uint64_t tag;
	uint64_t data;
};

struct ol_wire_access {
	struct ol_wire_header header;
	uint64_t data;
};

/* A range of a region, with the region's key; or a span of memory, with the link's. */
struct ol_range {
	uint64_t address;
	uint64_t length;
	uint64_t key;
};

/* Above the key of an RTS's first span: the answer may invalidate that memory window. */
#define OL_KEY_INVALIDATE (UINT64_C(1) << 32)

struct ol_wire_atomic {
	uint8_t datatype;
	uint8_t operation;
	uint16_t length; /* bytes of this piece */
	uint32_t offset; /* within the ranges */
};

struct ol_wire_piece {
	struct ol_wire_header header;
	uint64_t bytes;
	uint32_t sender_id;
	uint32_t length; /* of an OL_PIECE; otherwise 0 */
};

struct ol_wire_control {
	struct ol_wire_header header;
	uint32_t value;
};

struct ol_wire_connect {
	struct ol_wire_header header;
	uint64_t nonce; /* the client's, in every step */
};

struct ol_wire_region {
	struct ol_wire_header header;
	uint64_t key;
	uint64_t
		address; /* the adapter's, for a byte of the region; in an OL_RKEY, for the first */
};

struct ol_wire_rkey {
	struct ol_wire_region region;
	uint64_t start; /* the application's address for the first byte */
	uint64_t length;
	uint32_t rkey;
	uint32_t reserved;
};

/* No frame has more than this before its payload. */
#define OL_WIRE_HEADER_MAX 128

_Static_assert(sizeof(struct ol_cm_msg) == 432 && OL_CM_MSG_MIN == 288, "part of the wire format");
_Static_assert(sizeof(struct ol_cm_msg) <= OL_CM_MSG_MAX, "links must carry it");
_Static_assert(sizeof(struct ol_wire_message) == 24, "part of the wire format");
_Static_assert(sizeof(struct ol_wire_access) == 16, "part of the wire format");
_Static_assert(sizeof(struct ol_wire_piece) == 24, "part of the wire format");
_Static_assert(sizeof(struct ol_wire_connect) == 16, "part of the wire format");
_Static_assert(sizeof(struct ol_wire_region) == 24, "part of the wire format");
_Static_assert(sizeof(struct ol_wire_rkey) == 48, "part of the wire format");
_Static_assert(sizeof(struct ol_wire_control) == 12, "part of the wire format");

/* A frame being decoded. Each field is copied out once, since a peer may be rewriting it. */
struct ol_reader {
	const char *at;
	size_t left;
};

OL_INLINE bool ol_unpack(struct ol_reader *reader, void *to, size_t length)
{
	if (ol_unlikely(length > reader->left))
		return false;
	__builtin_memcpy(to, reader->at, length);
	/* Keeps the compiler from reading the frame again in place of the copy. */
	__asm__ volatile("" : "+r"(reader->at));
	reader->at += length;
	reader->left -= length;
	return true;
}

/* Returns the place after what it wrote. */
OL_INLINE char *ol_pack(void *to, const void *from, size_t length)
{
	__builtin_memcpy(to, from, length);
	return (char *)to + length;
}

#endif

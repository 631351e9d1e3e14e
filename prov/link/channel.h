/*
 * A channel carries frames to and from one peer. Links make channels, and a pipe of stages wraps
 * one in another that guarantees more. Everything here runs with the baton.
 */
#ifndef OL_LINK_CHANNEL_H
#define OL_LINK_CHANNEL_H

#include <sys/uio.h>

#include "base/compiler.h"

/* What a channel guarantees, or an endpoint needs. */
enum {
	OL_RELIABLE = 1 << 0,
	OL_NO_DUPLICATES = 1 << 1,
	OL_ORDERED = 1 << 2,
	OL_INTACT = 1 << 3,
	OL_PACED = 1 << 4, /* a sender cannot overrun its receiver */
};

/* Flags of a frame. */
enum {
	OL_FRAME_URGENT = 1 << 0, /* wake the peer's engine */
	/* More follow, so it may wait for a frame without this flag, or for the next pass. */
	OL_FRAME_MORE = 1 << 1,
	OL_FRAME_REPEATABLE = 1 << 2, /* delivering it twice does no harm */
	OL_FRAME_REPLY = 1 << 3,      /* not urgent, but the peer may be blocked until it comes */
	OL_FRAME_MESSAGE = 1 << 4,    /* it carries or announces a message; see `unconfirmed` */
};

/* The protocols need channels that take a frame of this size. */
#define OL_FRAME_MIN (8 * OL_KIB + 128)

/* A reliable link that does not pace itself lets so many bytes of any room be read. */
#define OL_ROOM_MIN 44

#define OL_LEND_MARGIN 8

struct ol_channel {
	/*
	 * Room for a frame of `length` bytes, aligned to 4, or NULL if there is none now. Nothing
	 * announces new room: the sender tries again on later passes, and on a timer. A channel
	 * that refuses has made sure that the peer's engine is woken.
	 */
	void *(*reserve)(struct ol_channel *channel, size_t length);
	/* Sends what was just reserved, with the same length. A failure comes through `fail`. */
	void (*commit)(struct ol_channel *channel, size_t length, unsigned flags);
	/*
	 * True when all committed frames would reach the peer even if this process ended now. If
	 * false, the channel sees to it that later passes make it true.
	 */
	bool (*drained)(struct ol_channel *channel);
	/*
	 * Reliable channels only, after the link has stopped: false if every frame with
	 * OL_FRAME_MESSAGE is known to have reached the peer.
	 */
	bool (*unconfirmed)(struct ol_channel *channel);
	/*
	 * Optional: sends a frame from the caller's memory, and never refuses. The channel may
	 * write OL_LEND_MARGIN bytes on either side of `head`. If `tail` is not empty, the frame
	 * goes on there, and both lengths are multiples of 4. The channel is done with the memory
	 * before it next delivers, stops or returns from `drained`.
	 */
	void (*lend)(struct ol_channel *channel, void *head, size_t length, struct iovec tail,
		     unsigned flags);

	/* The owner sets these three. Both calls may send on any channel, but close none. */
	void *owner;
	/* The frame is aligned to 4, lasts for the call, and may be memory that the peer writes. */
	void (*deliver)(void *owner, const void *frame, size_t length);
	/* The channel is broken; `error` is a positive FI_E* code. May be called repeatedly. */
	void (*fail)(void *owner, int error, const char *cause);

	uint32_t frame_max;  /* the longest frame */
	uint32_t frame_best; /* the length that bulk data should use; at most frame_max */
	uint16_t gives;
	bool streaming; /* the long frame just reserved is best filled with streaming stores */
	bool congested; /* a router has marked a frame; the owner clears it */
};

#endif

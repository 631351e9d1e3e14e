/* A pipe is a channel made of stages: it makes up what an endpoint needs and its link lacks. */
#ifndef OL_STAGE_PIPE_H
#define OL_STAGE_PIPE_H

#include "base/log.h"
#include "engine/progress.h"
#include "link/channel.h"
#include "stage/saved.h"
#include "stats/layout.h"

/* The guarantees of the named assemblies. */
#define OL_DATAGRAM OL_INTACT
#define OL_AT_LEAST_ONCE (OL_DATAGRAM | OL_RELIABLE | OL_PACED)
#define OL_EXACTLY_ONCE (OL_AT_LEAST_ONCE | OL_NO_DUPLICATES)
#define OL_IN_ORDER (OL_EXACTLY_ONCE | OL_ORDERED)

/* What one end asks of a connection. It travels in the handshake. */
struct ol_pipeline_wire {
	uint16_t needs;	 /* guarantees */
	uint16_t stages; /* named explicitly, whatever the link gives */
	uint8_t parameters[12];
};

#define OL_STAGES_MAX 12
#define OL_STAGE_PARAMETERS 6

/* An endpoint's choice of stages and their parameters. */
struct ol_pipeline_config {
	struct ol_pipeline_wire wire;
	uint32_t values[OL_STAGES_MAX][OL_STAGE_PARAMETERS]; /* by the number of the stage's bit */
};

/*
 * `text` is FI_ONLOAD_PIPELINE's, and may be empty. `usual` is what the endpoint gets by default,
 * and `least` the guarantees without which it would break its promises. On failure, -FI_EINVAL.
 */
int ol_pipeline_config_make(struct ol_pipeline_config *config, const char *text, unsigned usual,
			    unsigned least, struct ol_reason *reason);

/* What the pipes of one endpoint share. */
struct ol_pipeline;

/* `config` is copied. Both are called with the baton. */
int ol_pipeline_open(struct ol_progress *progress, const struct ol_pipeline_config *config,
		     struct ol_stats_endpoint *stats, struct ol_pipeline **pipeline);
void ol_pipeline_close(struct ol_pipeline *pipeline);

/*
 * Whether what a peer asks for, as it came from the wire, can be combined with this configuration.
 */
int ol_pipeline_config_agree(const struct ol_pipeline_config *config,
			     const struct ol_pipeline_wire *theirs, struct ol_reason *reason);

/*
 * Wraps a link's channel, which is joined but not started, in the stages that both ends derive from
 * what they asked for. If none is needed, `*top` is `bottom` itself. The caller then sets the owner
 * of `*top`. Sequence numbers start from the tokens. A reliable `*top` takes OL_FRAME_MIN bytes.
 * With no `replay`, that stage is left out.
 */
int ol_pipe_open(struct ol_pipeline *pipeline, struct ol_channel *bottom,
		 const struct ol_pipeline_wire *theirs, uint32_t local_token, uint32_t remote_token,
		 struct ol_replay *replay, struct ol_channel **top);

/* These three are for a `top` that is not its `bottom`. */

bool ol_pipe_replays(struct ol_channel *top);

/*
 * If it replays: the peer has started its end, so the saved frames may go. Until the last has, the
 * pipe has no room for new ones.
 */
void ol_pipe_resume(struct ol_channel *top);

/*
 * If it replays, just before ol_pipe_close: saves what the next pipe needs. False without memory,
 * and frames are then lost.
 */
bool ol_pipe_save(struct ol_channel *top);

/* For a `top` that is not its `bottom`, after that has stopped. Sends any acknowledgement owed. */
void ol_pipe_close(struct ol_channel *top);

/*
 * For such a `top`, between reserve and commit of a frame of `length` bytes. If true, the frame's
 * end need not be written: the pipe reads it from `tail`, until ol_pipe_give_back or ol_pipe_close.
 */
bool ol_pipe_borrow(struct ol_channel *top, size_t length, struct iovec tail, const void *lender);

/* Copies what it still needs of all that it borrowed from `lender`. */
void ol_pipe_give_back(struct ol_channel *top, const void *lender);

/* The packets that a pipe has sent and its peer has not acknowledged. */
struct ol_pipe_backlog {
	uint32_t oldest;       /* the first one's number */
	uint32_t oldest_bytes; /* its length; 0 if there is none */
	uint8_t oldest_losses;
	bool has_message;  /* a frame with OL_FRAME_MESSAGE is among them, or may be held up */
	bool peer_answers; /* acknowledgements still come */
};

/* For a `top` that is not its `bottom`. False if none of its stages awaits acknowledgements. */
bool ol_pipe_backlog(struct ol_channel *top, struct ol_pipe_backlog *backlog);

/* What a connection's stages cost. The strings are static. */
struct ol_pipe_description {
	const char *assembly; /* the strongest one whose guarantees the connection has */
	bool specialised;     /* compiled for exactly these stages */
	size_t header_bytes;  /* of all stages, in each packet */
	size_t peer_bytes;    /* of all stages and the pipe that holds them; 0 without stages */
	unsigned stage_count;
	struct ol_stage_cost {
		const char *name;
		size_t header_bytes;
		size_t peer_bytes;
	} stages[OL_STAGES_MAX]; /* from the protocols down to the link */
};

/* For two ends with this configuration, over a channel with these `gives` and `frame_max`. */
void ol_pipe_describe(const struct ol_pipeline_config *config, unsigned gives, size_t frame_max,
		      struct ol_pipe_description *description);

#endif

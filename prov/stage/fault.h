/*
 * fault: loses, repeats, delays and damages the packets that this end sends, for tests
 * and drills.
 */
#ifndef OL_STAGE_FAULT_H
#define OL_STAGE_FAULT_H

#include "stage/stage.h"

enum {
	FAULT_LOSS,
	FAULT_DUPLICATE,
	FAULT_DELAY,
	FAULT_DAMAGE,
	FAULT_HOLD,
	FAULT_SEED
};

struct fault {
	struct ol_list delayed;
	uint64_t random;
};

/* With a seed, every connection meets the same faults at the same places in its packets. */
static void fault_open(struct ol_pipe *pipe, void *state, const struct ol_pipe_start *start)
{
	const uint32_t seed = ol_pipe_parameter(pipe, OL_FAULT, FAULT_SEED);
	struct fault *fault = state;

	ol_list_init(&fault->delayed);
	fault->random = seed ? seed : start->local_token;
}

static void fault_close(struct ol_pipe *pipe, void *state)
{
	ol_buffers_put_all(&pipe->pipeline->buffers, &((struct fault *)state)->delayed);
}

/* Less than `limit`. The upper half of a linear congruential generator is random enough. */
static uint32_t fault_draw(struct fault *fault, uint32_t limit)
{
	fault->random = fault->random * 6364136223846793005 + 1442695040888963407;
	return (fault->random >> 32) * limit >> 32;
}

static bool fault_strikes(struct ol_pipe *pipe, struct fault *fault, unsigned kind)
{
	return fault_draw(fault, OL_CERTAIN) < ol_pipe_parameter(pipe, OL_FAULT, kind);
}

static void fault_send(struct ol_pipe *pipe, struct ol_buffer *copy)
{
	ol_pipe_down(pipe, OL_FAULT,
		     (struct ol_packet){copy->data, copy->length, copy->flags, NULL});
	ol_buffer_put(&pipe->pipeline->buffers, copy);
}

/* Works on a copy, since resend may need the original. */
static void fault_send_copy(struct ol_pipe *pipe, struct fault *fault,
			    const struct ol_packet *packet, bool damage, bool delay)
{
	struct ol_buffer *copy = ol_pipe_copy(pipe, packet->data, packet->length);

	if (!copy)
		return;
	copy->flags = packet->flags;
	if (damage && copy->length) {
		const uint32_t bit = fault_draw(fault, 8 * copy->length);

		copy->data[bit / 8] ^= 1 << bit % 8;
	}
	if (!delay) {
		fault_send(pipe, copy);
		return;
	}
	copy->flags &= ~OL_FRAME_MORE;
	copy->due = ol_pipe_now(pipe) +
		    fault_draw(fault, ol_pipe_parameter(pipe, OL_FAULT, FAULT_HOLD));
	ol_list_append(&fault->delayed, &copy->node);
	ol_pipe_wake_by(pipe, copy->due);
}

static OL_NOINLINE bool fault_down(struct ol_pipe *pipe, void *state, unsigned stages,
				   struct ol_packet *packet)
{
	struct fault *fault = state;

	if (fault_strikes(pipe, fault, FAULT_LOSS))
		return false;
	if (fault_strikes(pipe, fault, FAULT_DUPLICATE))
		fault_send_copy(pipe, fault, packet, false,
				fault_strikes(pipe, fault, FAULT_DELAY));
	const bool damage = fault_strikes(pipe, fault, FAULT_DAMAGE);
	const bool delay = fault_strikes(pipe, fault, FAULT_DELAY);
	if (!damage && !delay)
		return true;
	fault_send_copy(pipe, fault, packet, damage, delay);
	return false;
}

static void fault_serve(struct ol_pipe *pipe, void *state, uint64_t now)
{
	ol_list_for_each_safe(node, &((struct fault *)state)->delayed) {
		struct ol_buffer *copy = ol_buffer_of(node);

		if (copy->due > now) {
			ol_pipe_wake_by(pipe, copy->due);
		} else {
			ol_list_unlink(node);
			fault_send(pipe, copy);
		}
	}
}

static const struct ol_stage fault_stage = {
	.name = "fault",
	.bit = OL_FAULT,
	.spoils = OL_RELIABLE | OL_NO_DUPLICATES | OL_ORDERED | OL_PACED,
	.reads_frames = true,
	.state_bytes = sizeof(struct fault),
	.parameters =
		{
			[FAULT_LOSS] = {"loss", OL_PARAMETER_CHANCE, .most = OL_CERTAIN},
			[FAULT_DUPLICATE] = {"duplicate", OL_PARAMETER_CHANCE, .most = OL_CERTAIN},
			[FAULT_DELAY] = {"delay", OL_PARAMETER_CHANCE, .most = OL_CERTAIN},
			[FAULT_DAMAGE] = {"damage", OL_PARAMETER_CHANCE, .most = OL_CERTAIN,
					  .brings = OL_CHECKSUM},
			[FAULT_HOLD] = {"hold", OL_PARAMETER_DURATION, .least = OL_US,
					.most = 4 * OL_SECOND, .usual = OL_MS},
			[FAULT_SEED] = {"seed", OL_PARAMETER_NUMBER, .most = UINT32_MAX},
		},
	.open = fault_open,
	.close = fault_close,
	.down = fault_down,
	.serve = fault_serve,
};

#endif

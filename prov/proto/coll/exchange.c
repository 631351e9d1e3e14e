#include "proto/coll/exchange.h"

#define PAIRS_AT_ONCE 16

void ol_exchange_barrier(const struct ol_team *team)
{
	for (uint32_t distance = 1; distance < team->size; distance *= 2) {
		ol_add_send(team, ol_team_after(team, team->self, distance), 0, 0);
		ol_add_receive(team, ol_team_before(team, team->self, distance), 0, 0);
		ol_add_wait(team);
	}
}

/* Where a partial result is, and the two buffers that can take the next. */
struct partial {
	ol_place at;
	ol_place result;
	ol_place spare;
	size_t length;
};

/*
 * Receives another member's partial result and combines the two. The lower member's is the left
 * operand at both, so that even NaNs and signed zeros come out the same.
 */
static void combine_with(const struct ol_team *team, uint32_t other, struct partial *partial)
{
	const bool is_left = team->self < other;
	const ol_place own =
		is_left && partial->at != partial->spare ? partial->result : partial->at;
	const ol_place theirs = own == partial->result ? partial->spare : partial->result;

	ol_add_receive(team, other, theirs, partial->length);
	ol_add_copy(team, own, partial->at, partial->length);
	ol_add_wait(team);
	partial->at = is_left ? own : theirs;
	ol_add_reduce(team, partial->at, is_left ? theirs : own, partial->length);
}

/* Members past the greatest power of two give their data to another, and get the result from it. */
void ol_exchange_doubling(const struct ol_team *team, ol_place input, ol_place result,
			  size_t length)
{
	const uint32_t power = 1U << (31 - __builtin_clz(team->size));
	const uint32_t partner = team->self ^ power;
	struct partial partial = {input, result, ol_scratch(team, length), length};

	if (team->self >= power) {
		ol_add_send(team, partner, input, length);
		ol_add_wait(team);
		ol_add_receive(team, partner, result, length);
		ol_add_wait(team);
		return;
	}
	if (partner < team->size)
		combine_with(team, partner, &partial);
	for (uint32_t bit = 1; bit < power; bit *= 2) {
		ol_add_send(team, team->self ^ bit, partial.at, length);
		combine_with(team, team->self ^ bit, &partial);
	}
	ol_add_copy(team, result, partial.at, length);
	if (partner < team->size) {
		ol_add_send(team, partner, result, length);
		ol_add_wait(team);
	}
}

/* Consecutive blocks, which are in two parts if they pass the last member's. */
struct run {
	unsigned count;
	struct part {
		size_t offset;
		size_t length;
	} parts[2];
};

#define for_each_part(part, run)                                                                   \
	for (const struct part *(part) = (run).parts; (part) < (run).parts + (run).count; (part)++)

static size_t block_offset(const struct ol_team *team, struct ol_blocks blocks, uint32_t index)
{
	return (index * (blocks.count / team->size) + ol_min(index, blocks.count % team->size)) *
	       blocks.unit;
}

static struct run run_of(const struct ol_team *team, struct ol_blocks blocks, uint32_t first,
			 uint32_t count)
{
	const uint32_t end = ol_min(first + count, team->size);
	const size_t start = block_offset(team, blocks, first);

	return (struct run){1 + (first + count > end),
			    {{start, block_offset(team, blocks, end) - start},
			     {0, block_offset(team, blocks, first + count - end)}}};
}

/* The blocks that a member still holds after so many rounds of a reduce-scatter. */
static uint32_t held_after(const struct ol_team *team, unsigned rounds)
{
	return ((team->size - 1) >> rounds) + 1;
}

static unsigned round_count(const struct ol_team *team)
{
	return team->size > 1 ? 32 - __builtin_clz(team->size - 1) : 0;
}

/* A member holds the blocks from its own on. In each round it passes on the further half of them.
 */
void ol_exchange_reduce_scatter(const struct ol_team *team, ol_place input, ol_place work,
				struct ol_blocks blocks)
{
	const size_t half = block_offset(team, blocks, team->size / 2);
	const ol_place spare = round_count(team) > (input != work) ? ol_scratch(team, half) : 0;
	ol_place held = input;

	for (unsigned round = 0; round < round_count(team); round++, held = work) {
		const uint32_t kept = held_after(team, round + 1);
		const uint32_t moved = held_after(team, round) - kept;
		const uint32_t to = ol_team_after(team, team->self, kept);
		const uint32_t from = ol_team_before(team, team->self, kept);
		const struct run sent = run_of(team, blocks, to, moved);
		const struct run received = run_of(team, blocks, team->self, moved);
		const struct run untouched =
			run_of(team, blocks, ol_team_after(team, team->self, moved), kept - moved);
		const ol_place spares[] = {spare, spare + received.parts[0].length};

		/* The first data goes straight to `work`, which saves copying the input there. */
		for_each_part(part, received)
			ol_add_receive(team, from,
				       held == work ? spares[part - received.parts]
						    : work + part->offset,
				       part->length);
		for_each_part(part, sent)
			ol_add_send(team, to, held + part->offset, part->length);
		ol_add_copy(team, work + untouched.parts[0].offset,
			    held + untouched.parts[0].offset, untouched.parts[0].length);
		ol_add_wait(team);
		for_each_part(part, received)
			ol_add_reduce(team, work + part->offset,
				      held == work ? spares[part - received.parts]
						   : held + part->offset,
				      part->length);
	}
	ol_add_copy(team, work, held, blocks.count * blocks.unit);
}

/* The rounds of a reduce-scatter, backwards. */
void ol_exchange_allgather(const struct ol_team *team, ol_place buffer, struct ol_blocks blocks)
{
	for (unsigned round = round_count(team); round--;) {
		const uint32_t held = held_after(team, round + 1);
		const uint32_t moved = held_after(team, round) - held;
		const uint32_t from = ol_team_after(team, team->self, held);
		const struct run sent = run_of(team, blocks, team->self, moved);
		const struct run received = run_of(team, blocks, from, moved);

		for_each_part(part, received)
			ol_add_receive(team, from, buffer + part->offset, part->length);
		for_each_part(part, sent)
			ol_add_send(team, ol_team_before(team, team->self, held),
				    buffer + part->offset, part->length);
		ol_add_wait(team);
	}
}

/* Copies between `packed` and the blocks of `work` whose number has this bit. Returns their length.
 */
static size_t copy_blocks_with(const struct ol_team *team, uint32_t bit, ol_place work,
			       ol_place packed, size_t block, bool packs)
{
	size_t total = 0;

	for (size_t first = bit; first < team->size; first += 2 * (size_t)bit) {
		const size_t length = ol_min(bit, team->size - first) * block;
		const ol_place place = work + first * block;

		ol_add_copy(team, packs ? packed + total : place, packs ? place : packed + total,
			    length);
		total += length;
	}
	return total;
}

/* A block is numbered by the distance that it has to go, and goes one bit of that in each round. */
void ol_exchange_bruck(const struct ol_team *team, ol_place input, ol_place result, size_t block)
{
	const size_t length = team->size * block;
	const size_t before = team->self * block;
	const ol_place work = ol_scratch(team, length);
	const ol_place sent = ol_scratch(team, length / 2);
	const ol_place received = ol_scratch(team, length / 2);

	ol_add_copy(team, work, input + before, length - before);
	ol_add_copy(team, work + length - before, input, before);
	for (uint32_t bit = 1; bit < team->size; bit *= 2) {
		const size_t moved = copy_blocks_with(team, bit, work, sent, block, true);

		ol_add_send(team, ol_team_after(team, team->self, bit), sent, moved);
		ol_add_receive(team, ol_team_before(team, team->self, bit), received, moved);
		ol_add_wait(team);
		copy_blocks_with(team, bit, work, received, block, false);
	}
	for (uint32_t distance = 0; distance < team->size; distance++)
		ol_add_copy(team, result + ol_team_before(team, team->self, distance) * block,
			    work + distance * block, block);
}

void ol_exchange_pairwise(const struct ol_team *team, ol_place input, ol_place result, size_t block)
{
	for (uint32_t distance = 1; distance < team->size; distance++) {
		const uint32_t to = ol_team_after(team, team->self, distance);
		const uint32_t from = ol_team_before(team, team->self, distance);

		ol_add_send(team, to, input + to * block, block);
		ol_add_receive(team, from, result + from * block, block);
		if (distance % PAIRS_AT_ONCE == 0)
			ol_add_wait(team);
	}
	ol_add_copy(team, result + team->self * block, input + team->self * block, block);
	ol_add_wait(team);
}

#include "stage/assembly.h"

const struct ol_assembly ol_assemblies[OL_ASSEMBLIES] = {
	{"datagram", OL_DATAGRAM},
	{"at-least-once", OL_AT_LEAST_ONCE},
	{"exactly-once", OL_EXACTLY_ONCE},
	{"ordered", OL_IN_ORDER},
};

static unsigned with_needs(unsigned stages)
{
	ol_for_each_stage(stage)
		if (stages & stage->bit)
			stages |= stage->needs;
	return stages;
}

unsigned ol_assembly_giving(unsigned guarantees)
{
	unsigned stages = 0;

	ol_for_each_stage(stage)
		if (stage->gives & guarantees)
			stages |= stage->bit;
	return with_needs(stages);
}

unsigned ol_assembly_gives(unsigned stages, unsigned link_gives)
{
	unsigned gives = 0;

	ol_for_each_stage(stage) {
		if (stages & stage->bit) {
			link_gives &= ~stage->spoils;
			gives |= stage->gives;
		}
	}
	return gives | link_gives;
}

size_t ol_assembly_header_bytes(unsigned stages)
{
	size_t bytes = 0;

	ol_for_each_stage(stage)
		bytes += ol_stage_header_bytes(stage, stages);
	return bytes;
}

unsigned ol_assembly_derive(const struct ol_pipeline_wire *ours,
			    const struct ol_pipeline_wire *theirs, unsigned link_gives,
			    size_t frame_max)
{
	const unsigned needs = ours->needs | theirs->needs;
	const unsigned countable = OL_RELIABLE | OL_NO_DUPLICATES | OL_ORDERED;
	unsigned stages = ours->stages | theirs->stages;
	unsigned before;

	/* One stage may call for another, by what it needs, spoils or adds to a packet. */
	do {
		const unsigned gives = ol_assembly_gives(stages, link_gives);

		before = stages;
		stages = with_needs(stages) | ol_assembly_giving(needs & ~gives);
		/* Credits can be counted only where every frame arrives once. */
		if (stages & OL_WINDOW && (gives & countable) != countable)
			stages |= OL_RESEND;
		if (needs & OL_RELIABLE &&
		    frame_max < OL_FRAME_MIN + ol_assembly_header_bytes(stages))
			stages |= OL_SEGMENT;
	} while (stages != before);
	/* Only shared memory paces itself, and that cannot break while both ends live. */
	if ((needs & OL_IN_ORDER) == OL_IN_ORDER && !(link_gives & OL_PACED))
		stages |= OL_REPLAY;
	return stages;
}

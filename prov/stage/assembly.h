/*
 * Which stages a connection gets. Both ends work it out alike, from what each asked for and from
 * the link.
 */
#ifndef OL_STAGE_ASSEMBLY_H
#define OL_STAGE_ASSEMBLY_H

#include "stage/stage.h"

struct ol_assembly {
	const char *name;
	unsigned gives;
};

#define OL_ASSEMBLIES 4

/* Each gives all that the one before gives. */
extern const struct ol_assembly ol_assemblies[OL_ASSEMBLIES];

/* Zero stages if the link gives all that is needed and none is named. */
unsigned ol_assembly_derive(const struct ol_pipeline_wire *ours,
			    const struct ol_pipeline_wire *theirs, unsigned link_gives,
			    size_t frame_max);

/* What these stages guarantee over such a link. */
unsigned ol_assembly_gives(unsigned stages, unsigned link_gives);

/* The stages that give these guarantees, with all that they need. */
unsigned ol_assembly_giving(unsigned guarantees);

size_t ol_assembly_header_bytes(unsigned stages);

static inline size_t ol_stage_header_bytes(const struct ol_stage *stage, unsigned stages)
{
	return stages & stage->bit && !(stages & stage->header_unless) ? stage->header_bytes : 0;
}

/* The window that one end asks for; 0: none. */
static inline uint16_t ol_pipeline_wire_frames(const struct ol_pipeline_wire *wire)
{
	return wire->parameters[0] | wire->parameters[1] << 8;
}

#define ol_for_each_stage(stage)                                                                   \
	for (const struct ol_stage *const *stage##_at = ol_stages, *(stage);                       \
	     ((stage) = *stage##_at); stage##_at++)

#endif

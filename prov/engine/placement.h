/* Where the engine thread runs. */
#ifndef OL_ENGINE_PLACEMENT_H
#define OL_ENGINE_PLACEMENT_H

#include "base/settings.h"

/*
 * The CPUs that the engine asks for; the kernel keeps it inside the job's control group as well.
 * True if they are dedicated onload cores.
 */
bool ol_engine_cores(const struct ol_settings *settings, cpu_set_t *cores);

/* Moves the calling thread. Returns `dedicated`, or false if the cores cannot be had. */
bool ol_engine_place(const cpu_set_t *cores, bool dedicated);

#endif

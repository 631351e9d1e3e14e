#!/bin/bash
# onload-run's choice of cores, on synthetic topologies. hwloc's plugins leak, and play no part.
HWLOC_PLUGINS_PATH=/nonexistent exec unprivileged "$ONLOAD_BUILD/tests/run/cores"

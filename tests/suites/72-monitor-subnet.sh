#!/bin/bash
# onload-monitor on a simulated InfiniBand fat tree, and on what some sites have.
# shellcheck source=tests/monitor/run.sh
. "$ONLOAD_SOURCE/tests/monitor/run.sh"

build_traffic openmpi5
build_preload agents -libmad -libumad
build_preload nfs
run_tests test_subnet test_sites

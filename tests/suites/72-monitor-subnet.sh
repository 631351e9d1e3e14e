#!/bin/bash
# onload-monitor on a simulated InfiniBand fat tree.
# shellcheck source=tests/monitor/run.sh
. "$ONLOAD_SOURCE/tests/monitor/run.sh"

build_traffic openmpi5
run_tests test_subnet

#!/bin/bash
# onload-monitor's join of a real MPI job, over the software ConnectX, with a simulated subnet.
# shellcheck source=tests/lib/connectx.sh
. "$ONLOAD_SOURCE/tests/lib/connectx.sh"
# shellcheck source=tests/monitor/run.sh
. "$ONLOAD_SOURCE/tests/monitor/run.sh"

build_traffic openmpi5
run_tests test_connectx

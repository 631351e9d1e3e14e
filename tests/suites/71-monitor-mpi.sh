#!/bin/bash
# Real MPI jobs, and a very large one, as onload-top and onload-monitor show them.
# shellcheck source=tests/monitor/run.sh
. "$ONLOAD_SOURCE/tests/monitor/run.sh"

build_traffic "${mpis[@]}"
run_tests test_mpi test_counters.Budgets

#!/bin/bash
# Published counters, onload-top, and onload-monitor's server, history and local ports.
# shellcheck source=tests/monitor/run.sh
. "$ONLOAD_SOURCE/tests/monitor/run.sh"

run_tests test_counters.Counters test_server test_restart test_viewers test_adapters

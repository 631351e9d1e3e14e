#!/bin/bash
# onload-monitor's page in Chromium, alone and with Prometheus.
# shellcheck source=tests/monitor/run.sh
. "$ONLOAD_SOURCE/tests/monitor/run.sh"

run_tests test_page test_cluster

# shellcheck shell=bash
# What a suite written in shell starts with: . "$ONLOAD_SOURCE/tests/lib/suite.sh"
set -uo pipefail
# shellcheck source=tests/lib/tap.sh
. "$ONLOAD_SOURCE/tests/lib/tap.sh"
# shellcheck source=tests/lib/network.sh
. "$ONLOAD_SOURCE/tests/lib/network.sh"
# shellcheck source=tests/lib/report.sh
. "$ONLOAD_SOURCE/tests/lib/report.sh"
# shellcheck source=tests/lib/mpi.sh
. "$ONLOAD_SOURCE/tests/lib/mpi.sh"
# shellcheck source=tests/lib/hpcc.sh
. "$ONLOAD_SOURCE/tests/lib/hpcc.sh"

# The values of FI_ONLOAD_PROGRESS to test. ThreadSanitizer has little to see without the engine.
progress_settings=(onload caller)
# shellcheck disable=SC2034 # The suites use it.
[[ ${ONLOAD_SANITIZER:-} != thread || ${ONLOAD_LONG:-} ]] || progress_settings=(onload)

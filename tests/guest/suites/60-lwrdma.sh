#!/bin/bash
# liblwrdma over the verbs links.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
# shellcheck source=tests/lwrdma/examples.sh
. "$ONLOAD_SOURCE/tests/lwrdma/examples.sh"

export LD_LIBRARY_PATH=$ONLOAD_LIBFABRIC2
# Starting a process is slow here, so both CPUs are kept at it.
check_examples 127.0.0.1 ud 7510 >ud.tap &
test_library 127.0.0.1 rc
check_examples 127.0.0.1 rc 7500
wait
cat ud.tap

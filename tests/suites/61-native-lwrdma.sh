#!/bin/bash
# liblwrdma's calls, over the links that need no device.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
# shellcheck source=tests/lwrdma/examples.sh
. "$ONLOAD_SOURCE/tests/lwrdma/examples.sh"

test_library 127.0.0.1 shm
test_library ::1 udp
test_library 127.0.0.1 tcp

#!/bin/bash
# The test bed itself: if these fail, the other verbs suites say nothing about the provider.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

check "an unprivileged user sees an active RDMA port" prints PORT_ACTIVE unprivileged ibv_devinfo

#!/bin/bash
# The test bed of two guests.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

check "the second guest answers, and has an RDMA port" prints PORT_ACTIVE on-peer "$ONLOAD_PEER" ibv_devinfo
check "a remote command's status comes back" refuses '^guest2$' on-peer "$ONLOAD_PEER" 'uname -n; exit 3'
check "a guest boots on one CPU" prints 'Brought up 1 node, 1 CPU$' dmesg
check "and each runs its tests on two" test "$(nproc) $(on-peer "$ONLOAD_PEER" nproc)" = '2 2'

#!/bin/bash
# onload-info with a device, and with what can go wrong around one.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

scope=/proc/sys/kernel/yama/ptrace_scope
before=$(<$scope)
echo 0 >$scope
shown=$(unprivileged onload-info)
check "the routable GID is chosen" contains '^  yes +rxe0:1:1 +RoCE v2, GID .*192.0.2.1' "$shown"
check "the other is explained" contains '^  no +rxe0:1:0 .*: \w' "$shown"
check "all four links work" test "$(grep -cE '^  yes +(shm|rc|ud|udp) ' <<<"$shown")" = 4
check "cross-process copy is allowed" contains '^  yes +cross-process copy' "$shown"

echo 1 >$scope
shown=$(prlimit --memlock=65536 unprivileged onload-info)
echo "$before" >$scope
check "Yama's denial, with its remedy" contains '^  limited +cross-process copy .*ptrace_scope' "$shown"
check "a low memlock limit, with its remedy" contains '^  no +rc .*ulimit -l' "$shown"

ip link add idle type dummy
rdma link add rxe1 type rxe netdev idle
check "a port that is down" refuses '^  no +rxe1:1 .*([Dd]own|DOWN)' env FI_ONLOAD_DEVICE=rxe1 onload-info
rdma link delete rxe1
ip link delete idle

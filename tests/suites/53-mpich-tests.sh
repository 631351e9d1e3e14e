#!/bin/bash
# MPICH's own tests: a quick part, or with ONLOAD_LONG=1 the whole of its main lists.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
here=$ONLOAD_SOURCE/tests/mpi/mpich

if [[ ! -f $ONLOAD_MPICH_TESTS/rma/testlist ]]; then
	skip "MPICH's own tests" "MPICH 5 is not installed; it needs micromamba"
elif [[ ${ONLOAD_LONG:-} ]]; then
	"$here/run" "$ONLOAD_MPICH_TESTS" shm
	"$here/run" "$ONLOAD_MPICH_TESTS" udp
else
	"$here/run" "$ONLOAD_MPICH_TESTS" shm "$(sed -n '1~2p' "$here/quick.txt" | paste -sd'|')"
	"$here/run" "$ONLOAD_MPICH_TESTS" udp "$(sed -n '2~2p' "$here/quick.txt" | paste -sd'|')"
fi

#!/bin/bash
# mpi4py's tests and MPICH's lists, against the plain launcher: a quick part on one
# layout for each MPI, or with ONLOAD_LONG=1 the whole on both.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
here=$ONLOAD_SOURCE/tests/mpi/outside
folder=$ONLOAD_CACHE/outside

if [[ ! -d $folder/mpi4py-tests ]]; then
	skip "outside tests" "the MPIs are not installed; they need micromamba"
	exit
fi
make_named_hosts || exit
if [[ ${ONLOAD_LONG:-} ]]; then
	for mpi in "${host_mpis[@]}"; do
		"$here/compare" "$folder" "$mpi" 1 .
		"$here/compare" "$folder" "$mpi" 2 .
	done
	ONLOAD_RUN_OPTIONS=--collectives "$here/compare" "$folder" openmpi4 1 '^coll/|^test_cco'
else
	pattern=$(sed 's|^[a-z]*/.*|^&$|' "$here/quick.txt" | paste -sd'|')
	"$here/compare" "$folder" openmpi4 1 "$pattern"
	"$here/compare" "$folder" openmpi5 2 "$pattern"
	"$here/compare" "$folder" mpich 2 "$pattern"
	"$here/compare" "$folder" intel 1 "$pattern"
fi

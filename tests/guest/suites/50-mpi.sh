#!/bin/bash
# The MPI test program and hpcc over verbs.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
export ONLOAD_JOB_SECONDS=400

jobs=('openmpi5 rc' 'mpich ud')
[[ -z ${ONLOAD_LONG:-} ]] || jobs=({openmpi4,mpich,openmpi5}\ {rc,ud})
for job in "${jobs[@]}"; do
	read -r mpi link <<<"$job"
	mpi_check "$mpi" "2 ranks over $link" mpi_test_over "$link" "$mpi" 2 --largest 70000
done
[[ -z ${ONLOAD_LONG:-} ]] || check "hpcc at 2 ranks over rc" hpcc_over rc 2 100

# Each rank makes five puts and five gets, and sends nothing long enough for a rendezvous.
windows_use_rdma() {
	mpi_test_over rc "$1" 2 --largest 4096 window-flush &&
		(($(report_values job.log rc rdma_operations | sort -n | sed -n 1p) >= 10))
}
for mpi in mpich openmpi5; do
	mpi_check "$mpi" "MPI_Put and MPI_Get are RDMA operations" windows_use_rdma "$mpi"
done

if [[ ${ONLOAD_LONG:-} && -d $ONLOAD_MPICH_TESTS ]]; then
	ONLOAD_JOB_SECONDS=180 "$ONLOAD_SOURCE/tests/mpi/mpich/run" "$ONLOAD_MPICH_TESTS" rc \
		"$(paste -sd'|' "$ONLOAD_SOURCE/tests/mpi/mpich/verbs.txt")"
fi

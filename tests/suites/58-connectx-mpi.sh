#!/bin/bash
# MPI jobs over two hosts with a software ConnectX each, and hpcc, over both data paths.
# shellcheck source=tests/lib/connectx.sh
. "$ONLOAD_SOURCE/tests/lib/connectx.sh"
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# across MPI: all but MPICH also give the provider what a rank sends to itself.
across() {
	local links=(rc)
	[[ $1 == mpich ]] || links+=(shm)
	ONLOAD_HOSTS=left:1,right:1 mpi_run "$1" 2 "$(mpi_program "$1" mpi-test)" --largest 600000 2>&1 |
		tee job.log && used_links job.log 2 "${links[@]}"
}

check "hpcc at 2 ranks over rc" hpcc_over rc 2 100
mpi_check openmpi4 "2 ranks over ud" mpi_test_over ud openmpi4 2 --largest 70000
make_named_hosts || exit
use_devices left/mlx5_0 right/mlx5_0
for mpi in "${host_mpis[@]}"; do
	mpi_check "$mpi" "InfiniBand between the hosts, on the direct path" across "$mpi"
done
FI_ONLOAD_DIRECT=no mpi_check openmpi5 "InfiniBand, on the generic path" across openmpi5
use_devices 'left/mlx5_0 roce' 'right/mlx5_0 roce'
mpi_check openmpi4 "RoCE, on the direct path" across openmpi4
FI_ONLOAD_DIRECT=no mpi_check mpich "RoCE, on the generic path" across mpich

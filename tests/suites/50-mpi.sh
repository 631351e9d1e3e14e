#!/bin/bash
# The MPI test program under each MPI, over the links that need no device.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

fails_without_provider() {
	FI_ONLOAD_LINKS=nonsense mpi_refuses FI_ONLOAD_LINKS "$1" 2 "$(mpi_program "$1" hello)" &&
		lacks 'received' cat ranks.log
}

for mpi in "${host_mpis[@]}"; do
	mpi_check "$mpi" "2 ranks over shm" mpi_test_over shm "$mpi" 2
	mpi_check "$mpi" "3 ranks over udp" mpi_test_over udp "$mpi" 3 --largest 1100000
	FI_ONLOAD_PROGRESS=caller mpi_check "$mpi" "5 ranks over shm with no engine" \
		mpi_test_over shm "$mpi" 5 --largest 300000
	mpi_check "$mpi" "a job that cannot use the provider fails" fails_without_provider "$mpi"
done
OMPI_MCA_mtl_ofi_enable_sep=1 mpi_check openmpi5 "scalable endpoints, when its user asks" \
	mpi_test_over shm openmpi5 2 --largest 70000 point request

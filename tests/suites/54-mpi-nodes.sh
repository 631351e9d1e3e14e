#!/bin/bash
# MPI jobs over two hosts with two ranks on each: the MPIs then take other paths than on one node.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# across MPI LINK...
across() {
	ONLOAD_HOSTS=left:2,right:2 mpi_run "$1" 4 "$(mpi_program "$1" mpi-test)" --largest 70000 \
		point request collective window result 2>&1 | tee job.log && used_links job.log 4 "${@:2}"
}

make_named_hosts || exit
mpi_check mpich "udp between the hosts" across mpich udp
for mpi in openmpi4 openmpi5 intel; do
	mpi_check "$mpi" "shm inside each host and udp between" across "$mpi" shm udp
done

#!/bin/bash
# MPI jobs over two hosts with two ranks on each: the MPIs then take other paths than on one node.
# They run as root, whom the remote shell needs.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# across MPI ARGUMENT...
across() {
	local shell=$ONLOAD_SOURCE/tests/lib/bin/on-host hosts=left:2,right:2
	local options=(--mca plm_rsh_agent "$shell" --host "$hosts" --bind-to none
		--mca mpi_yield_when_idle 1 -x MPI_TEST_WITHOUT)
	[[ $1 != mpich ]] || options=(-launcher rsh -launcher-exec "$shell" -hosts "$hosts")
	timeout -k 5 180 "$shell" left onload-run --report "$(mpi_tool "$1" mpiexec)" "${options[@]}" \
		-n 4 "$(mpi_program "$1" mpi-test)" --largest 70000 "${@:2}" 2>&1 | tee job.log &&
		used_links job.log 4 shm udp
}

make_hosts 1500 || exit
printf '127.0.0.1 localhost\n10.77.0.1 left\n10.77.0.2 right\n' >hosts
mount --bind hosts /etc/hosts || exit

export MPI_TEST_WITHOUT=''
for mpi in mpich openmpi5; do
	mpi_check "$mpi" "shm inside each host and udp between" across "$mpi"
done
OMPI_MCA_osc=pt2pt,sm check "openmpi4: every window test, over messages" across openmpi4 window
# Here its osc/rdma also hangs on a dynamic window, as it does over libfabric's sockets provider.
MPI_TEST_WITHOUT="$(mpi_without openmpi4) window-dynamic"
check "openmpi4: shm inside each host and udp between" across openmpi4

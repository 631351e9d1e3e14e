#!/bin/bash
# MPI jobs over two guests. They run as root, whom the remote shell admits.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# across MPI RANKS-IN-EACH ARGUMENT...
across() {
	local shell=$ONLOAD_SOURCE/tests/lib/bin/on-peer hosts=guest1:$2,guest2:$2
	local options=(--mca plm_rsh_agent "$shell" --host "$hosts" -x MPI_TEST_WITHOUT
		-x HWLOC_PLUGINS_PATH)
	[[ $1 != mpich ]] || options=(-launcher rsh -launcher-exec "$shell" -hosts "$hosts")
	MPI_TEST_WITHOUT=$(mpi_without "$1") timeout -k 5 400 \
		onload-run --report "$(mpi_tool "$1" mpiexec)" "${options[@]}" -wdir / \
		-n $((2 * $2)) "$(mpi_program "$1" mpi-test)" "${@:3}" 2>&1 | tee job.log
}

chooses_links() {
	across "$1" 2 --largest 70000 && used_links job.log 4 shm rc
}

survives_loss() {
	local loss=(tc qdisc add dev rnet root netem loss 3%) status=0
	"${loss[@]}" && on-peer guest2 "PATH=\$PATH:/sbin ${loss[*]}" || return
	FI_ONLOAD_LINKS=ud across "$1" 1 --largest 70000 point-expected point-order collective \
		window-flush window-fetch && used_links job.log 2 ud &&
		prints 'dropped [1-9]' tc -s qdisc show dev rnet || status=1
	tc qdisc delete dev rnet root && on-peer guest2 '/sbin/tc qdisc delete dev rnet root' &&
		return "$status"
}

mpi_check openmpi4 "two ranks in each guest: shm inside and rc between" chooses_links openmpi4
mpi_check mpich "between the guests over ud, with 3% loss" survives_loss mpich

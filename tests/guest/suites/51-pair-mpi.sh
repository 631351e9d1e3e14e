#!/bin/bash
# MPI jobs over two guests. They run as root, whom the remote shell admits.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# across RANKS-IN-EACH ARGUMENT...
across() {
	timeout -k 5 200 onload-run --report "$(mpi_tool mpich mpiexec)" -launcher rsh \
		-launcher-exec "$ONLOAD_SOURCE/tests/lib/bin/on-peer" -hosts "guest1:$1,guest2:$1" \
		-wdir / -n $((2 * $1)) "$(mpi_program mpich mpi-test)" "${@:2}" 2>&1 | tee job.log
}

chooses_links() {
	MPIR_CVAR_NOLOCAL=1 across 2 --largest 70000 && used_links job.log 4 shm rc
}

# survives_loss LINK GROUP...
survives_loss() {
	local loss=(tc qdisc add dev rnet root netem loss 3%) status=0
	"${loss[@]}" && on-peer guest2 "PATH=\$PATH:/sbin ${loss[*]}" || return
	FI_ONLOAD_LINKS=$1 across 1 --largest 70000 "${@:2}" && used_links job.log 2 "$1" &&
		prints 'dropped [1-9]' tc -s qdisc show dev rnet || status=1
	tc qdisc delete dev rnet root && on-peer guest2 '/sbin/tc qdisc delete dev rnet root' &&
		return "$status"
}

mpi_check mpich "two ranks in each guest: shm inside and rc between" chooses_links
mpi_check mpich "between the guests over ud, with 3% loss" survives_loss ud \
	point-expected point-order collective window-flush window-fetch
mpi_check mpich "and over rc, where flush reads are lost too" survives_loss rc window-fence

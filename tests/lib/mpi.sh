# shellcheck shell=bash
# Building and running programs under each MPI: openmpi4 (Debian's), openmpi5 and mpich.

# shellcheck disable=SC2034 # The suites loop over it.
mpis=(openmpi4 mpich openmpi5)

# mpi_tool MPI NAME: the path of that MPI's mpicc or mpiexec.
mpi_tool() {
	case $1 in
	openmpi4) echo "/usr/bin/$2.openmpi" ;;
	openmpi5) echo "$ONLOAD_CACHE/openmpi/bin/$2" ;;
	mpich) echo "$ONLOAD_CACHE/mpich/bin/$2" ;;
	esac
}

# mpi_check MPI NAME COMMAND...: as check, but skipped where that MPI is not installed.
mpi_check() {
	if [[ -x $(mpi_tool "$1" mpiexec) ]]; then
		check "$1: $2" "${@:3}"
	else
		skip "$1: $2" "this MPI is not installed; it needs micromamba"
	fi
}

# mpi_program MPI NAME: the path of mpi-test or of an example, as built for that MPI.
mpi_program() {
	echo "$ONLOAD_BUILD/mpi/$1/$2"
}

# mpi_without MPI: what to put in MPI_TEST_WITHOUT. Open MPI 4.1's osc/rdma crashes when a rank
# calls MPI_Compare_and_swap on its own window, over any transport; osc/pt2pt runs that test.
mpi_without() {
	[[ $1 != openmpi4 ]] || echo window-swap-with-owner
}

# mpi_test_over LINK MPI RANKS ARGUMENT...: mpi_over, for the MPI test program.
mpi_test_over() {
	MPI_TEST_WITHOUT=$(mpi_without "$2") mpi_over "${@:1:3}" "$(mpi_program "$2" mpi-test)" "${@:4}"
}

# mpi_compile MPI OUTPUT SOURCE...
mpi_compile() {
	OMPI_CC=gcc MPICH_CC=gcc "$(mpi_tool "$1" mpicc)" -O2 -g -o "$2" "${@:3}" -lm \
		-Wl,-rpath,"$(dirname "$(mpi_tool "$1" mpicc)")/../lib"
}

# mpi_run MPI RANKS ARGUMENT...: an unprivileged job through onload-run, with the report on.
# ONLOAD_RUN_OPTIONS go to onload-run, and ONLOAD_JOB_SECONDS is the watchdog.
mpi_run() {
	local mpi=$1 ranks=$2 options=() own
	shift 2
	read -ra own <<<"${ONLOAD_RUN_OPTIONS:-}"
	[[ $mpi == mpich ]] || options=(--oversubscribe)
	timeout -k 5 "${ONLOAD_JOB_SECONDS:-180}" unprivileged onload-run --report "${own[@]}" \
		"$(mpi_tool "$mpi" mpiexec)" "${options[@]}" -n "$ranks" "$@"
}

# mpi_refuses PATTERN MPI RANKS ARGUMENT...: the job fails, and a rank says why. The ranks write to
# ranks.log themselves, since a launcher may drop the output of a job that aborts.
mpi_refuses() {
	install -m 666 /dev/null ranks.log
	! mpi_run "$2" "$3" sh -c 'exec "$@" >>ranks.log 2>&1' sh "${@:4}" &&
		contains "$1" "$(<ranks.log)"
}

# mpi_over LINK MPI RANKS ARGUMENT...: the job succeeds, and every rank used that link and no
# other. Its output is shown, and left in job.log.
mpi_over() {
	local link=$1
	shift
	rm -f job.log
	FI_ONLOAD_LINKS=$link mpi_run "$@" 2>&1 | tee job.log && used_links job.log "$2" "$link"
}

# shellcheck shell=bash
# Building and running programs under each MPI: openmpi4 (Debian's), openmpi5, mpich and intel.

# shellcheck disable=SC2034 # The suites loop over them.
mpis=(openmpi4 mpich openmpi5)
# Intel MPI needs instructions that the guests' emulated CPU lacks.
# shellcheck disable=SC2034
host_mpis=("${mpis[@]}" intel)

# mpi_tool MPI NAME: the path of that MPI's mpicc or mpiexec.
mpi_tool() {
	case $1 in
	openmpi4) echo "/usr/bin/$2.openmpi" ;;
	openmpi5) echo "$ONLOAD_CACHE/openmpi/bin/$2" ;;
	mpich | intel) echo "$ONLOAD_CACHE/$1/bin/$2" ;;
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

# mpi_test_over LINK MPI RANKS ARGUMENT...: mpi_over, for the MPI test program.
mpi_test_over() {
	mpi_over "${@:1:3}" "$(mpi_program "$2" mpi-test)" "${@:4}"
}

# mpi_compile MPI OUTPUT SOURCE...
mpi_compile() {
	OMPI_CC=gcc MPICH_CC=gcc "$(mpi_tool "$1" mpicc)" -O2 -g -o "$2" "${@:3}" -lm \
		-Wl,-rpath,"$(dirname "$(mpi_tool "$1" mpicc)")/../lib"
}

# mpi_environment MPI: exports what that MPI's own set-up would, and lets a waiting rank give way,
# since jobs have more ranks than the machine has cores.
mpi_environment() {
	case $1 in
	openmpi*)
		export OMPI_MCA_mpi_yield_when_idle=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
		;;
	mpich) export MPIR_CVAR_ENABLE_HEAVY_YIELD=1 MPIR_CVAR_POLLS_BEFORE_YIELD=20 ;;
	intel)
		export I_MPI_ROOT=$ONLOAD_CACHE/intel I_MPI_THREAD_YIELD=2 I_MPI_SPIN_COUNT=1 I_MPI_PIN=0
		export LD_LIBRARY_PATH=$I_MPI_ROOT/lib FI_PROVIDER_PATH=${FI_PROVIDER_PATH:+$FI_PROVIDER_PATH:}$I_MPI_ROOT/lib
		;;
	esac
}

# mpi_run MPI RANKS ARGUMENT...: an unprivileged job through onload-run, with the report on.
#   ONLOAD_RUN_OPTIONS   go to onload-run
#   ONLOAD_JOB_SECONDS   is the watchdog
#   ONLOAD_PLAIN=1       leaves onload out altogether; =with-plugin leaves out only onload-run
#   ONLOAD_HOSTS         such as left:2,right:1, after make_named_hosts; the job is then root's, whom
#                        the remote shell needs
mpi_run() (
	local mpi=$1 ranks=$2 options=() own through start=(unprivileged)
	local shell=$ONLOAD_SOURCE/tests/lib/bin/on-host
	shift 2
	read -ra own <<<"${ONLOAD_RUN_OPTIONS:-}"
	through=(onload-run --report "${own[@]}")
	if [[ ${ONLOAD_PLAIN:-} ]]; then
		through=()
		[[ $ONLOAD_PLAIN == with-plugin ]] || unset FI_PROVIDER_PATH
	fi
	mpi_environment "$mpi"
	[[ $mpi != openmpi* ]] || options=(--oversubscribe)
	if [[ ${ONLOAD_HOSTS:-} ]]; then
		# shellcheck disable=SC2016 # The inner shell expands it.
		start=(ip netns exec left unshare --uts sh -c 'hostname left && exec "$@"' sh)
		case $mpi in
		openmpi*) options+=(--mca plm_rsh_agent "$shell" --host "$ONLOAD_HOSTS" --bind-to none) ;;
		mpich) options=(-launcher rsh -launcher-exec "$shell" -hosts "$ONLOAD_HOSTS") ;;
		intel)
			tr , '\n' <<<"$ONLOAD_HOSTS" >machines
			options=(-bootstrap rsh -bootstrap-exec "$shell" -machinefile machines)
			;;
		esac
	fi
	timeout -k 5 "${ONLOAD_JOB_SECONDS:-180}" "${start[@]}" "${through[@]}" \
		"$(mpi_tool "$mpi" mpiexec)" "${options[@]}" -n "$ranks" "$@"
)

# mpi_refuses PATTERN MPI RANKS ARGUMENT...: the job fails, and a rank says why. The ranks write to
# ranks.log themselves, since a launcher may drop the output of a job that aborts.
mpi_refuses() {
	install -m 666 /dev/null ranks.log
	! mpi_run "$2" "$3" sh -c 'exec "$@" >>ranks.log 2>&1' sh "${@:4}" &&
		contains "$1" "$(<ranks.log)"
}

# mpi_over LINK MPI RANKS ARGUMENT...: the job succeeds, and every rank used that link and no
# other. MPICH is told that no two ranks share a node, or it would give the provider nothing. The
# output is shown, and left in job.log.
mpi_over() {
	local link=$1
	shift
	rm -f job.log
	[[ $1 != mpich ]] || local -x MPIR_CVAR_NOLOCAL=1
	FI_ONLOAD_LINKS=$link mpi_run "$@" 2>&1 | tee job.log && used_links job.log "$2" "$link"
}

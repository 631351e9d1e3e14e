#!/bin/bash
# onload-run --collectives, under each MPI.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
export ONLOAD_RUN_OPTIONS=--collectives ONLOAD_JOB_SECONDS=120

# carried MPI RANKS ARGUMENT...: the job succeeds, and the provider ran collectives at every rank.
carried() {
	mpi_run "$@" 2>&1 | tee job.log && ran_collectives job.log "$2"
}

# tests_pass MPI RANKS
tests_pass() {
	carried "$1" "$2" "$(mpi_program "$1" mpi-test)" --largest 1100000 collective &&
		contains ' passed_on=[1-9]' "$(<job.log)"
}

mixes_languages() {
	local mpi=$1 source=$ONLOAD_SOURCE/tests/mpi/programs/languages prefix library=-lmpi_mpifh
	prefix=$(dirname "$(mpi_tool "$mpi" mpicc)")/..
	[[ $mpi == openmpi* ]] || library=-lmpifort
	[[ $mpi != openmpi4 ]] || prefix=$(dirname "$(mpicc.openmpi --showme:incdirs | cut -d' ' -f1)")
	[[ $mpi != intel ]] || prefix=$ONLOAD_CACHE/mpich
	gfortran -w -c -I"$prefix/include" "$source.F90" &&
		mpi_compile "$mpi" languages "$source.c" languages.o "$library" -l:libgfortran.so.5 &&
		carried "$mpi" 2 ./languages && (($(grep -c '^total 3$\|_run=2 passed_on=0$' job.log) == 4))
}

finds_mpi4() {
	mpi_compile "$1" probing "$ONLOAD_SOURCE/tests/mpi/programs/probing.c" && carried "$1" 2 ./probing
}

hpcc_is_carried() {
	hpcc_input 200 4 && carried openmpi4 4 hpcc && hpcc_passed 4
}

for mpi in "${host_mpis[@]}"; do
	mpi_check "$mpi" "3 ranks" tests_pass "$mpi" 3
	mpi_check "$mpi" "Fortran and C ranks meet" mixes_languages "$mpi"
	mpi_check "$mpi" "a program that looks for MPI 4's functions can use them" finds_mpi4 "$mpi"
done
MPI_TEST_COMMUNICATORS=1000 MPI_TEST_THREADS=multiple check "thousands of communicators, with threads allowed" \
	tests_pass openmpi4 2
ONLOAD_RUN_OPTIONS+=' --profile' mpi_check mpich "with the profiler" \
	carried mpich 2 "$(mpi_program mpich cg)" 5000
check "the conjugate gradients converge" carried openmpi4 5 "$(mpi_program openmpi4 cg)" 20000
check "hpcc" hpcc_is_carried
FI_ONLOAD_PROGRESS=caller check "without the engine the job is refused" \
	mpi_refuses FI_ONLOAD_PROGRESS openmpi4 2 "$(mpi_program openmpi4 hello)"
make_named_hosts || exit
ONLOAD_HOSTS=left:3,right:2 mpi_check mpich "5 ranks on two hosts" tests_pass mpich 5

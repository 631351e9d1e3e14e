#!/bin/bash
# onload-run, the module's settings and the mere presence of the plugin change no program's result.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
export ONLOAD_JOB_SECONDS=60

# results MPI [TEST...]
results() {
	mpi_run "$1" 3 "$(mpi_program "$1" mpi-test)" --largest 70000 result "${@:2}"
}

# As under srun or the module, where nothing tells onload-run the MPI or its version.
results_blind() {
	mpi_environment "$1"
	eval "$(onload-run --env)"
	FI_ONLOAD_REPORT=1 ONLOAD_PLAIN=with-plugin results "$1" window 2>&1 | tee job.log &&
		{ [[ $1 == mpich ]] || used_links job.log 3 shm; }
}

two_jobs_talk() {
	install -m 666 /dev/null port
	mpi_run "$1" 1 "$(mpi_program "$1" connect)" server port &
	until [[ -s port ]]; do
		kill -0 $! && sleep 0.1 || return
	done
	mpi_run "$1" 1 "$(mpi_program "$1" connect)" client port 2>&1 | tee job.log && wait $! &&
		used_links job.log 1 shm
}

# finalizes_late MPI [close]
finalizes_late() {
	prints '^finalized with 2 ranks' mpi_run "$1" 2 "$(mpi_program "$1" loader)" \
		"$(mpi_program "$1" late.so)" "${@:2}"
}

# Debian's configuration would keep Open MPI off libfabric by itself.
stays_unmoved() {
	OMPI_MCA_mca_base_param_files=/dev/null OMPI_MCA_pml=^ucx FI_ONLOAD_REPORT=1 ONLOAD_PLAIN=with-plugin \
		mpi_run "$1" 2 "$(mpi_program "$1" hello)" 2>&1 | tee job.log &&
		lacks '^onload: .*messages=[1-9]' cat job.log
}

# shows MPI PATTERN...: the part on onload-run has each.
shows() {
	local output pattern
	mpi_environment "$1"
	output=$(unprivileged onload-info --mpi "$(mpi_tool "$1" mpiexec)")
	echo "$output"
	for pattern in "${@:2}"; do
		contains "$pattern" "${output#*Through onload-run}" || return
	done
}

revokes() {
	mpi_compile openmpi5 revoke "$ONLOAD_SOURCE/tests/mpi/programs/revoke.c" &&
		prints '^revoked' mpi_run openmpi5 2 --with-ft ulfm ./revoke &&
		mpi_refuses 'start the job with --with-ft ulfm' openmpi5 2 ./revoke
}

runs_with_fault_tolerance() {
	prints 'verified' mpi_run openmpi5 2 --with-ft ulfm "$(mpi_program openmpi5 mpi-test)" --largest 300000 point-strided
}

without_network() {
	OMPI_MCA_ess_singleton_isolated=1 unshare --net unprivileged onload-run --report \
		"$(mpi_program "$1" mpi-test)" --largest 70000 point-expected
}

for mpi in "${host_mpis[@]}"; do
	mpi_check "$mpi" "results that settings can spoil" results "$mpi"
	mpi_check "$mpi" "the same with the settings for any MPI" results_blind "$mpi"
done
for mpi in openmpi4 openmpi5; do
	MPI_TEST_THREADS=multiple mpi_check "$mpi" "the same with MPI_THREAD_MULTIPLE" results "$mpi" window
	mpi_check "$mpi" "an installed plugin moves no job" stays_unmoved "$mpi"
	mpi_check "$mpi" "onload-info --mpi" shows "$mpi" 'Open MPI v' 'yes +messages +the provider, over shm' \
		'yes +MPI_Win_create' 'no +MPI_Win_allocate'
done
mpi_check openmpi5 "a communicator is revoked, or the job is told what that needs" revokes
mpi_check openmpi5 "such a job receives the widest type with gaps" runs_with_fault_tolerance
mpi_check mpich "onload-info --mpi" shows mpich 'MPICH Version' 'no +messages'
mpi_check intel "onload-info --mpi" shows intel 'Intel' 'yes +messages' 'yes +collectives'
mpi_check mpich "two jobs connect" two_jobs_talk mpich
mpi_check mpich "--report names what stays off the provider" \
	prints 'not on the provider under MPICH: all traffic inside a node' results mpich
mpi_check openmpi4 "MPI_Finalize from a destructor at exit" finalizes_late openmpi4
mpi_check openmpi4 "MPI_Finalize from dlclose" finalizes_late openmpi4 close
mpi_check openmpi4 "a host with no network interface" without_network openmpi4

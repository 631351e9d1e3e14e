#!/bin/bash
# The pml component: who gets it, and what only it has to handle. The other MPI suites run on it too.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
export ONLOAD_JOB_SECONDS=60

folder=$(echo "$ONLOAD_PREFIX"/lib/onload-mpi/pml-*)
hello=$(mpi_program openmpi4 hello)
if [[ ! -d $folder ]]; then
	skip "the pml component" "this system's Open MPI lacks internal headers; set OPENMPI_SOURCE"
	exit
fi

# chooses PML COMMAND...
chooses() {
	OMPI_MCA_pml_base_verbose=10 prints "component $1 selected$" "${@:2}"
}

# As if the component were packaged where Open MPI looks.
packaged() {
	OMPI_MCA_mca_base_component_path=$folder:SYSTEM_DEFAULT ONLOAD_PLAIN=with-plugin "$@"
}

plain_job_is_carried() {
	FI_PROVIDER=onload FI_ONLOAD_REPORT=1 packaged mpi_run openmpi4 3 \
		"$(mpi_program openmpi4 mpi-test)" --largest 300000 point request collective 2>&1 | tee job.log &&
		used_links job.log 3 shm
}

spawns() {
	mpi_compile openmpi4 spawn "$ONLOAD_SOURCE/tests/mpi/programs/spawn.c" &&
		prints '^2 children answered' mpi_run openmpi4 1 ./spawn
}

passes_wide_elements() {
	mpi_compile openmpi4 wide "$ONLOAD_SOURCE/tests/mpi/programs/wide.c" &&
		prints '^0 wrong' mpi_over udp openmpi4 2 ./wide
}

runs_mpi4() {
	mpi_compile openmpi4 mpi4 "$ONLOAD_SOURCE/tests/mpi/programs/mpi4.c" &&
		prints '^0 wrong' mpi_run openmpi4 2 ./mpi4
}

check "onload-run chooses it" chooses onload mpi_run openmpi4 2 "$hello"
OMPI_MCA_pml_onload_enable=0 check "unless it is turned off" chooses '(ob1|cm)' mpi_run openmpi4 2 "$hello"
OMPI_MCA_pml_onload_enable=0 check "and then the test program still passes" \
	mpi_test_over shm openmpi4 2 --largest 300000
mpi_check openmpi5 "another Open MPI goes without it" \
	chooses cm mpi_run openmpi5 2 "$(mpi_program openmpi5 hello)"

check "packaged, it carries a job with FI_PROVIDER=onload alone" plain_job_is_carried
for value in '' tcp ^onload; do
	FI_PROVIDER=$value check "and none with FI_PROVIDER=$value" chooses '(ob1|cm|ucx)' packaged mpi_run openmpi4 2 "$hello"
done
FI_PROVIDER=onload FI_PROVIDER_PATH=/nowhere check "a missing provider is named" \
	packaged mpi_refuses 'cannot open the provider' openmpi4 2 "$hello"

for link in shm tcp; do
	MPI_TEST_THREADS=multiple check "threads over $link" mpi_test_over "$link" openmpi4 2 --largest 1100000 request
done
FI_ONLOAD_UNEXPECTED_COUNT=100 check "sends that the provider holds back keep their order" \
	mpi_test_over shm openmpi4 2 request-many
check "a piece may end inside the widest element" passes_wide_elements
check "spawned processes talk to their parent" spawns
if [[ $folder != */pml-4* ]]; then
	check "partitioned transfers and sessions" runs_mpi4
fi

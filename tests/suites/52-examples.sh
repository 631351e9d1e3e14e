#!/bin/bash
# The programs of examples/. Each checks its own result.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# example MPI RANKS NAME ARGUMENT...
example() {
	mpi_check "$1" "${*:3}" mpi_over shm "$1" "$2" "$(mpi_program "$1" "$3")" "${@:4}"
}

example openmpi4 2 hello
ONLOAD_RUN_OPTIONS='--onload-cores 1' example openmpi5 3 jacobi 50000 4 10
FI_ONLOAD_PROGRESS=caller example mpich 2 jacobi 50000 4 10
for method in send fence flush; do
	example mpich 6 stencil "$method" 32 20
	example openmpi5 4 fft "$method" 32 2
done
check "a width that cannot be divided is refused" mpi_refuses 'power of two' \
	openmpi4 2 "$(mpi_program openmpi4 fft)" send 12

ring=$ONLOAD_BUILD/examples/ring/ring
ring_over() {
	FI_ONLOAD_LINKS=$1 FI_ONLOAD_REPORT=1 timeout 300 unprivileged "$ring" 4 2>&1 | tee ring.log &&
		used_links ring.log 4 "$1"
}
for link in shm udp; do
	check "the ring's collectives finish over $link while all compute" ring_over "$link"
done
check "without the engine they do not" refuses 'did not finish' \
	env FI_ONLOAD_PROGRESS=caller unprivileged "$ring" 3 1

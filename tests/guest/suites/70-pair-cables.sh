#!/bin/bash
# MPI jobs between two guests with two Soft-RoCE devices each. The cables are pulled, and then a
# device is deleted, so this suite comes last.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
# shellcheck source=tests/lib/cables.sh
. "$ONLOAD_SOURCE/tests/lib/cables.sh"
# shellcheck source=tests/lib/guests.sh
. "$ONLOAD_SOURCE/tests/lib/guests.sh"

cables=(rnet1 rnet2)
cable_seconds=$((${ONLOAD_LONG:+3} + 3))
pull() { ip link set "$1" down; }
plug() { ip link set "$1" up; }

pull_and_delete() {
	pull_all && delete_device 1 && sleep "$cable_seconds"
}

add_two_devices || exit
if [[ ${ONLOAD_LONG:-} ]]; then
	hpcc_input 100 2 && on-peer guest2 "mkdir -p $PWD"
	check "hpcc outlives its cables and a device" outlives pull_and_delete across_guests openmpi4 hpcc
	check "and its results are right" hpcc_passed 2
	restore_device 1
fi
mpi_check mpich "the test program outlives its cables and a device" outlives pull_and_delete \
	across_guests mpich "$(mpi_program mpich mpi-test)" --largest 70000 point-expected point-order window-fetch

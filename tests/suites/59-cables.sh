#!/bin/bash
# MPI jobs between two hosts with two Ethernet cables, which are pulled.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
# shellcheck source=tests/lib/cables.sh
. "$ONLOAD_SOURCE/tests/lib/cables.sh"

example() {
	MPICC=$(mpi_tool openmpi4 mpicc) MPIEXEC=$(mpi_tool openmpi4 mpiexec) \
		"$ONLOAD_SOURCE/examples/mpi/pull-cables" 2>&1 | tee example.log &&
		contains 'has moved from udp on 10.77.1.1 to udp on 10.77.2.1' "$(<example.log)" &&
		contains 'matches the serial result' "$(<example.log)"
}
[[ -z ${ONLOAD_LONG:-} ]] || check "the example" example

cables=(wire wire2)
pull() { ip -n left link set "$1" down; }
plug() { ip -n left link set "$1" up; }

make_named_hosts && add_cable || exit
check "onload-info shows both rails" prints 'wire2 +10.78.0.1, MTU 1500, rail 1' ip netns exec left onload-info
check "or those that are listed, in their order" prints 'wire +10.77.0.1, MTU 1500, rail 1' \
	ip netns exec left env FI_ONLOAD_IFACE='wire2, 10.77.0.0/16' onload-info
check "and names one that is missing" prints 'going on without wire3' \
	ip netns exec left env FI_ONLOAD_IFACE=wire,wire3 onload-info
mpi_check openmpi5 "the test program outlives its cables" test_outlives pull_all openmpi5
mpi_check openmpi5 "and its long transfers were striped" striped job.log
# The limit makes hpcc last, however fast the machine is.
rate=${ONLOAD_LONG:+500}
limit_rate wire "${rate:-3000}" && limit_rate wire2 "${rate:-3000}"
check "so does hpcc" hpcc_outlives pull_all 400

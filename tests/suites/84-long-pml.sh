#!/bin/bash
# A benchmark: two ranks of Debian's Open MPI on the pml component, on its own shared memory and on
# UCX. Run it alone, with --verbose.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

job=(mpiexec.openmpi -n 2 --bind-to core "$(mpi_program openmpi4 traffic)" sizes)

on_onload() { OMPI_MCA_pml_onload_enable=1 unprivileged onload-run "${job[@]}"; }
on_own() { OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader unprivileged "${job[@]}"; }
on_ucx() { OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any unprivileged "${job[@]}"; }

# Each line is "DISTANCE SIZE TRANSPORT LATENCY BANDWIDTH".
rounds() {
	local transport
	for _ in $(seq "${PML_ROUNDS:-15}"); do
		for transport in onload own ucx; do
			"on_$transport" | awk -v name=$transport '$1 == "size" {print $2, $3, name, $4, $5}' || return
		done
	done >figures
}

check "the three transports run" rounds
jq -Rrn 'def median: sort | .[length / 2 | floor];
	[inputs | split(" ")] | group_by([.[0], (.[1] | tonumber)])[] | "# \(.[0][0]) \(.[0][1]) B: " +
	(group_by(.[2]) | map("\(.[0][2]) \(map(.[3] | tonumber) | median) us, " +
		"\(map(.[4] | tonumber) | median) MB/s (\(length) runs)") | join("; "))' figures

#!/bin/bash
# An unmodified MPI application: on one host, and between two over a link that loses packets.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

check "hpcc at 2 ranks over shm" hpcc_over shm 2 400
check "hpcc at 4 ranks over shm" hpcc_over shm 4 400

# The launcher is in "left" with rank 0. Rank 1 is in "right", and reaches it over the wire.
hpcc_with_loss() {
	make_hosts 1500 && lose_udp 2 && hpcc_input 200 2 || return
	FI_ONLOAD_LINKS=udp OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
		PMIX_MCA_ptl_tcp_remote_connections=1 PMIX_MCA_ptl_tcp_if_include=wire \
		PMIX_MCA_ptl_base_if_include=wire \
		timeout -k 5 600 ip netns exec left onload-run --report mpiexec.openmpi \
		--oversubscribe -n 1 hpcc : -n 1 ip netns exec right hpcc 2>&1 | tee job.log &&
		used_links job.log 2 udp && hpcc_passed 2 &&
		(($(lost_packets left) > 0 && $(lost_packets right) > 0))
}
check "hpcc between two namespaces at MTU 1500 with 2% loss" hpcc_with_loss

#!/bin/bash
# An unmodified MPI application: on one host, and between two over a link that loses packets.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

[[ -z ${ONLOAD_LONG:-} ]] || check "hpcc at 2 ranks over shm" hpcc_over shm 2 400
check "hpcc at 4 ranks over shm" hpcc_over shm 4 400

hpcc_with_loss() {
	make_named_hosts && lose_udp 2 && hpcc_input 200 2 || return
	FI_ONLOAD_LINKS=udp ONLOAD_HOSTS=left:1,right:1 ONLOAD_JOB_SECONDS=600 \
		mpi_run openmpi4 2 hpcc 2>&1 | tee job.log &&
		used_links job.log 2 udp && hpcc_passed 2 &&
		(($(lost_packets left) > 0 && $(lost_packets right) > 0))
}
check "hpcc between two namespaces at MTU 1500 with 2% loss" hpcc_with_loss

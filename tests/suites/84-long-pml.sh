#!/bin/bash
# A benchmark: two ranks of Debian's Open MPI on the pml component, on its own shared memory and on
# UCX. Run it alone, with --verbose.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

job='mpiexec.openmpi -n 2 --bind-to core'

compare() {
	unprivileged onload-bench --mpi -r 25 -t 8ms -m latency,bandwidth \
		-s 1,8,64,512,1000,2K,4K,8K,10000,16K,32K,50000,64K,128K,256K,1M,4M \
		"label=onload onload-run $job" \
		"label=own OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader $job" \
		"label=ucx OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any $job" >figures
}

check "the three transports run" compare
sed 's/^/# /' figures

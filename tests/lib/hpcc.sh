# shellcheck shell=bash
# Debian's HPC Challenge benchmark, which checks its own results.

# hpcc_input ORDER RANKS: writes hpccinf.txt for a matrix of that order, on 2 or 4 ranks.
hpcc_input() {
	rm -f hpccoutf.txt
	sed -E "s/^[0-9]+( +Ns)/$1\1/; s/^[0-9]+( +NBs)/40\1/; s/^[0-9]+( +Ps)/$(($2 / 2))\1/" \
		/usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
}

# hpcc_passed RANKS
hpcc_passed() {
	local results line
	results=$(<hpccoutf.txt)
	for line in Success=1 "CommWorldProcs=$1" MPIRandomAccess_Errors=0 \
		MPIRandomAccess_LCG_Errors=0 PTRANS_residual=0 'MPIFFT_maxErr=[0-9.]+e-1[3-9]'; do
		contains "^$line\$" "$results" || return
	done
	contains '^\|\|Ax-b\|\|.*PASSED' "$results" && lacks 'FAILED|\(failed\)' cat <<<"$results"
}

# hpcc_over LINK RANKS ORDER
hpcc_over() {
	hpcc_input "$3" "$2" && mpi_over "$1" openmpi4 "$2" hpcc && hpcc_passed "$2"
}

#!/bin/bash
# A benchmark: the IP links against libfabric's tcp and Open MPI's. Run it alone, with --verbose.
# IP_MEASURES is a pattern for the functions to run, and IP_MPI chooses the Open MPI.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

mpi=${IP_MPI:-openmpi5}
traffic=$(mpi_program "$mpi" traffic)
# Libfabric 2's tcp provider is the faster one.
bench=(env "LD_LIBRARY_PATH=$ONLOAD_LIBFABRIC2" onload-bench)

own_tcp() {
	ONLOAD_PLAIN=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp "$@"
}

figure_of() {
	"$@" 2>&1 | grep -oP '^figure \K.*'
}

datagrams() {
	nstat -asz UdpOutDatagrams | awk 'NR > 1 {print $2}'
}

on_loopback() {
	"${bench[@]}" -r 15 onload:FI_ONLOAD_LINKS=tcp tcp &&
		"${bench[@]}" -r 15 onload:FI_ONLOAD_LINKS=udp tcp
}

between_hosts() {
	local ours=(onload onload:FI_ONLOAD_LINKS=tcp:label=onload-tcp)
	on-host right "${bench[@]}" --listen 10.77.0.2:7471 "${ours[@]}" tcp:node=10.77.0.2 &
	on-host left "${bench[@]}" --connect 10.77.0.2:7471 -r 15 -m bandwidth "${ours[@]}" \
		tcp:node=10.77.0.1 && wait $!
}

between_hosts_under_mpi() {
	local ours theirs
	local -x ONLOAD_HOSTS=left:1,right:1
	for _ in 1 2 3 4 5; do
		ours=$(figure_of mpi_run "$mpi" 2 "$traffic" bandwidth) &&
			theirs=$(figure_of own_tcp mpi_run "$mpi" 2 "$traffic" bandwidth) || return
		echo "MB/s: onload $ours, Open MPI's TCP $theirs"
	done
}

all_to_all() {
	local before ours theirs
	local -x OMPI_MCA_btl_tcp_if_include=lo
	for _ in 1 2 3; do
		before=$(datagrams)
		ours=$(FI_ONLOAD_LINKS=udp figure_of mpi_run "$mpi" "$1" "$traffic" all-to-all) &&
			theirs=$(figure_of own_tcp mpi_run "$mpi" "$1" "$traffic" all-to-all) || return
		echo "seconds: onload $ours, Open MPI's TCP $theirs;" \
			"$((($(datagrams) - before) / $1 / ($1 - 1))) datagrams a pair"
	done
}

# measure NAME COMMAND...: a check that shows the command's figures.
measure() {
	[[ $2 =~ ${IP_MEASURES:-.} ]] || return 0
	if "${@:2}" >figures 2>&1; then pass "$1"; else fail "$1"; fi
	sed 's/^/# /' figures
}

measure "on loopback" on_loopback
measure "an all-to-all of 16 ranks" all_to_all 16
measure "an all-to-all of 128 ranks" all_to_all 128
make_named_hosts || exit
measure "1 MiB between two hosts" between_hosts
measure "the same under MPI" between_hosts_under_mpi

#!/bin/bash
# A benchmark: how long an MPI job pauses when a cable is cut. Run it alone, with --verbose.
# shellcheck source=tests/lib/connectx.sh
. "$ONLOAD_SOURCE/tests/lib/connectx.sh"
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
# shellcheck source=tests/lib/cables.sh
. "$ONLOAD_SOURCE/tests/lib/cables.sh"

read -ra outages <<<"${OUTAGES:-1 10 120}"

# cut SECONDS HOW: how is the name of a function that takes "out" or "in".
cut() {
	"$2" out && sleep "$1" && "$2" in
}

# pause NAME SECONDS HOW
pause() {
	check "$1" heartbeat_through "cut $2 $3" across_hosts mpich "$(mpi_program mpich heartbeat)" $(($2 + 4))
	echo "# $1: $(grep -a 'longest pause' job.log)"
}

set_wire() { ip -n left link set "$1" "$([[ $2 == out ]] && echo down || echo up)"; }
set_port() { connectx set "$1" "$([[ $2 == out ]] && echo down || echo up)"; }

reported_wire() { set_wire wire "$1"; }
all_wires() { set_wire wire "$1" && set_wire wire2 "$1"; }
reported_port() { set_port left/mlx5_0 "$1"; }
everything() { set_port left/mlx5_0 "$1" && set_port left/mlx5_1 "$1" && all_wires "$1"; }

silent_wire() {
	if [[ $1 == out ]]; then
		drop_on left 'iifname wire meta l4proto udp' && drop_on right 'iifname wire meta l4proto udp'
	else
		drop_nothing left && drop_nothing right
	fi
}

silent_port() {
	local loss=0
	[[ $1 == in ]] || loss=100
	connectx set left/mlx5_0 loss_in=$loss loss_out=$loss
}

make_named_hosts && add_cable || exit
use_devices
pause "udp, a cut that is reported" 4 reported_wire
pause "udp, a silent cut" 4 silent_wire
for seconds in "${outages[@]}"; do
	pause "udp, an outage of $seconds s" "$seconds" all_wires
done
use_devices {left,right}/mlx5_{0,1}
pause "rc, a cut that is reported" 4 reported_port
pause "rc, a silent cut" 4 silent_port
for seconds in "${outages[@]}"; do
	pause "rc, an outage of $seconds s" "$seconds" everything
done

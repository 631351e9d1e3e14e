#!/bin/bash
# The software ConnectX under programs that were written for real ones.
# shellcheck source=tests/lib/connectx.sh
. "$ONLOAD_SOURCE/tests/lib/connectx.sh"
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# pair COMMAND...: a server, and its client once it listens, with `client` for further options.
client=()
pair() {
	timeout 60 "$@" &
	until [[ $(ss -Hlt) ]]; do
		kill -0 $! || return
		sleep 0.02
	done
	timeout 60 "$@" "${client[@]}" localhost && wait $! && return
	kill $!
	return 1
}

# ucx TRANSPORT TEST SIZE
ucx() {
	local before
	before=$(connectx get mlx5_0 requests)
	UCX_TLS=$1,ud_verbs lacks 'WARN|ERROR' pair "$ONLOAD_CACHE/openmpi/bin/ucx_perftest" -f -n 200 \
		-w 10 -t "$2" -s "$3" && (($(connectx get mlx5_0 requests) > before + 200))
}

for profile in '' roce; do
	use_devices "mlx5_0 $profile"
	name=${profile:-InfiniBand} gid=(${profile:+-g 3})
	check "$name: ibv_rc_pingpong" lacks 'invalid data' pair ibv_rc_pingpong -c "${gid[@]}"
	check "$name: ibv_rc_pingpong with events" pair ibv_rc_pingpong -e -n 200 "${gid[@]}"
	check "$name: ibv_ud_pingpong" lacks 'invalid data' pair ibv_ud_pingpong -c "${gid[@]}"
	check "$name: ibv_srq_pingpong" pair ibv_srq_pingpong "${gid[@]}"
	for program in ib_send_lat ib_write_bw ib_read_bw ib_atomic_lat; do
		check "$name: $program" pair $program -F -n 200
	done
	for transport in rc_verbs rc_mlx5; do
		mpi_check openmpi5 "$name: UCX's $transport, short" ucx $transport tag_lat 8
		mpi_check openmpi5 "$name: UCX's $transport, long" ucx $transport tag_bw 1000000
	done
done

use_devices mlx5_0
client=(-s 65)
check "a message that is longer than its receive fails" \
	refuses 'remote invalid request' pair ibv_rc_pingpong -s 64
connectx set mlx5_0 loss_out=100
check "so does one that is never acknowledged" refuses 'retry counter exceeded' pair ibv_rc_pingpong
check "an unknown setting is refused" refuses '"colour" is no setting' connectx set mlx5_0 colour

# libfabric's verbs provider needs rdma_cm, which the software adapter lacks.
report_is_whole() {
	PATH=$PATH:$ONLOAD_CACHE/openmpi/bin ONLOAD_REPORT_ROUNDS=1 ONLOAD_REPORT_SIZES=1048576 \
		"$ONLOAD_SOURCE/scripts/verbs-report" &&
		prints 'direct data path, memory windows invalidated by the answer' cat onload-verbs-report.txt &&
		prints 'onload-generic' cat onload-verbs-report.txt &&
		prints '^tag_bw +1048576 B +200 ' cat onload-verbs-report.txt
}
use_devices mlx5_0
mpi_check openmpi5 "the report for an adapter's owner" report_is_whole

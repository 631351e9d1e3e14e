#!/bin/bash
# A benchmark: 4 MiB transfers over two rate-limited rails, against each alone. Run it alone, with
# --verbose.
# shellcheck source=tests/lib/connectx.sh
. "$ONLOAD_SOURCE/tests/lib/connectx.sh"
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# compare NAME VARIABLE FIRST SECOND: both rails, and each by itself.
compare() {
	local contestants=(onload:label=both "onload:$2=$3:label=first" "onload:$2=$4:label=second") listener
	on-host right onload-bench --listen 10.77.0.2:7471 "${contestants[@]}" &
	listener=$!
	check "$1" measure "${contestants[@]}"
	wait "$listener"
	sed 's/^/# /' figures
}

measure() {
	on-host left onload-bench --connect 10.77.0.2:7471 -r 3 -t 400ms --window 4 -s 4M \
		-m bandwidth,put-bandwidth "$@" >figures
}

make_hosts 9000 && add_cable || exit
ip -n left link set wire2 mtu 9000 && ip -n right link set wire2 mtu 9000
use_devices
limit_rate wire 2400 && limit_rate wire2 2400
compare "udp, 300 and 300 MB/s" FI_ONLOAD_IFACE wire wire2
limit_rate wire2 800
compare "udp, 300 and 100 MB/s" FI_ONLOAD_IFACE wire wire2
use_devices {left,right}/mlx5_{0,1}' rate=300'
compare "rc, 300 and 300 MB/s" FI_ONLOAD_DEVICE mlx5_0 mlx5_1
use_devices {left,right}/mlx5_0' rate=300' {left,right}/mlx5_1' rate=100'
compare "rc, 300 and 100 MB/s" FI_ONLOAD_DEVICE mlx5_0 mlx5_1

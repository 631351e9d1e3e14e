#!/bin/bash
# two-flows.sh BUILD [MBIT/S [QUEUE [SECONDS]]]: how two udp flows share a router's rate-limited
# link. A benchmark: run it as root on an idle machine, with FI_PROVIDER_PATH set.
set -euo pipefail
here=$(dirname "$0")
program=${1:?usage: two-flows.sh BUILD-FOLDER [MBIT/S [QUEUE [SECONDS]]]}/tests/stage/flows
rate=${2:-200} queue=${3:-20ms} seconds=${4:-8}

if [[ -z ${ONLOAD_FLOWS_ISOLATED:-} ]]; then
	ONLOAD_FLOWS_ISOLATED=1 exec "$here/../lib/bin/isolated" "$0" "$@"
fi
# shellcheck source=tests/stage/router.sh
. "$here/router.sh"
make_routed_hosts
# The router should see packets as a wire carries them.
ip -n left link set wire gso_max_segs 1
tc -n router qdisc add dev to-right root tbf rate "${rate}mbit" burst 32kb latency "$queue"

FI_ONLOAD_LINKS=udp FI_ONLOAD_IFACE=wire "$program" /run/netns/{left,right} "$seconds" |
	awk -v rate="$rate" '{
		printf "payload, of %d Mbit/s: first flow %.1f%%, second %.1f%%, together %.1f%%\n",
			rate, 100 * $1 / rate, 100 * $2 / rate, 100 * ($1 + $2) / rate
	}'
tc -n router -s qdisc show dev to-right | grep -o 'Sent.*dropped [0-9]*'

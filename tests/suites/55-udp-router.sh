#!/bin/bash
# The udp link through a router that narrows the path.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
# shellcheck source=tests/stage/router.sh
. "$ONLOAD_SOURCE/tests/stage/router.sh"

# counter HOST NAME
counter() {
	ip netns exec "$1" nstat -asz "$2" | awk 'NR > 1 {print $2}'
}

# through_narrow_path SUBNET COUNTER: both hosts' own links have an MTU of 1500. onload-bench checks
# its data, and the router's COUNTER shows that it had to refuse packets.
through_narrow_path() {
	local contestant=onload:FI_ONLOAD_IFACE=$1
	ip netns exec right timeout 120 unprivileged onload-bench --listen 10.77.2.1:7471 "$contestant" &
	prints '"status": "ok"' ip netns exec left timeout 120 unprivileged onload-bench \
		--connect 10.77.2.1:7471 -m bandwidth -s 1M -r 1 -i 2 --json "$contestant" &&
		wait $! && prints '^[1-9]' counter router "$2"
}

make_routed_hosts &&
	ip -n router route replace 10.77.2.0/24 dev to-right mtu lock 1300 &&
	ip -n router route add fd77:2::1 dev to-right mtu lock 1300
check "IPv4 finds a path's MTU" through_narrow_path 10.77.0.0/16 IcmpOutDestUnreachs
check "and leaves the router nothing to fragment" prints '^0$' counter router IpFragOKs
check "IPv6 finds a path's MTU" through_narrow_path fd77::/16 Icmp6OutPktTooBigs

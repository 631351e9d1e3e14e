#!/bin/bash
# onload-info on a host with no RDMA device.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# info [VARIABLE=VALUE...] onload-info ARGUMENT...
info() {
	unprivileged env "$@"
}

mount -t tmpfs none /sys/class/infiniband_verbs 2>/dev/null
ip link add wire type veth peer name spare
ip address add 10.77.0.1/24 dev wire
ip link set wire mtu 1500 up
shown=$(info FI_ONLOAD_IFACE=wire onload-info)
check "shm and udp would be used" test "$(grep -cE '^  yes +(shm|udp) ' <<<"$shown")" = 2
check "rc would not, for want of a device" contains '^  no +rc .*RDMA' "$shown"
check "the chosen interface" contains '^  yes +wire +10.77.0.1, MTU 1500' "$shown"
check "one passed over, and how to choose it" contains '^  no +lo .*FI_ONLOAD_IFACE=lo' "$shown"
check "one that is down" contains '^  no +spare +it is down' "$shown"
check "a link left out" prints '^  no +shm +FI_ONLOAD_LINKS' info FI_ONLOAD_LINKS=udp onload-info
check "no link at all" refuses 'no allowed link' info FI_ONLOAD_LINKS=rc onload-info
check "a wrong interface" refuses 'ERROR .*FI_ONLOAD_IFACE' info FI_ONLOAD_IFACE=eth9 onload-info
check "a malformed setting, with its escapes disarmed" refuses 'FI_ONLOAD_SL="\?\[2J"' \
	info FI_ONLOAD_SL=$'\e[2J' onload-info

cpu=$(grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status)
shown=$(info FI_ONLOAD_CORES="$cpu,1020-1023" onload-info)
check "onload cores" contains "^  yes +onload cores +$cpu\$" "$shown"
check "cores that cannot be had" contains '^  limited +onload cores +1020-1023: ' "$shown"
check "no engine" prints '^  no +engine ' info FI_ONLOAD_PROGRESS=caller onload-info

check "hints that can be met" prints 'can meet' info onload-info --hint caps=FI_TAGGED,rma --hint type=ep_rdm
check "a capability that cannot" refuses 'ERROR .*FI_HMEM' info onload-info --hint caps=FI_MSG,FI_HMEM
# libfabric 2 has no type that the provider lacks.
if ! pkg-config --atleast-version=2 libfabric; then
	check "an endpoint type that cannot" refuses 'ERROR .*ep_attr->type' info onload-info --hint type=FI_EP_SOCK_STREAM
fi
check "a size that cannot" refuses 'ERROR .*inject_size' info onload-info --hint inject_size=1g
check "an unknown value" refuses '"FI_MAGIC" is not' info onload-info --hint caps=FI_MAGIC
check "an unknown hint" refuses '"colour" is not' info onload-info --hint colour=red

# stages LINK [PIPELINE]: that link's table, on one line.
stages() {
	info FI_ONLOAD_IFACE=wire FI_ONLOAD_PIPELINE="${2:-}" onload-info --pipeline |
		awk -v RS= -v link="$1:" '$1 == link' | xargs
}
check "shm needs no stage" prints '^shm: ordered .*peer total 0 0$' stages shm
check "udp needs most" prints '^udp: ordered .* reorder [0-9]+ [1-9].* total [1-9][0-9]* [1-9]' stages udp
check "a weaker assembly has fewer" lacks reorder stages udp exactly-once
check "an unknown stage" refuses 'ERROR .*teleport' info FI_ONLOAD_PIPELINE=teleport onload-info --pipeline

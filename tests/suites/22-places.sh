#!/bin/bash
# Field tests in containers and on hosts with misleading interfaces.
# shellcheck source=tests/lib/field.sh
. "$ONLOAD_SOURCE/tests/lib/field.sh"

# with_dev_shm FILLED COMMAND...: in a /dev/shm of 64 MiB, of which so much is taken.
with_dev_shm() {
	# shellcheck disable=SC2016
	unshare --mount sh -c 'mount -t tmpfs -o size=64m shm /dev/shm &&
		fallocate -l "$0" /dev/shm/filler && exec "$@"' "$@"
}

for filled in 4KiB 64MiB; do
	FI_ONLOAD_LINKS=shm check "32 ranks with $filled taken of a /dev/shm of 64 MiB" \
		with_dev_shm "$filled" unprivileged "${field_test[@]}" 'host/thirty_two*'
done

container() { unshare --pid --uts --fork --kill-child --mount-proc "$@"; }
sealed_container() { with_dev_shm 4KiB unshare --pid --uts --fork --kill-child --mount-proc "$@"; }

FIELD_MEETING=127.0.0.1
check_apart "equal process ids, with one /dev/shm" shm 'equal*' container container
check_apart "equal process ids, with a /dev/shm each" shm 'equal*' sealed_container sealed_container

left() { ip netns exec left unshare --pid --fork --kill-child --mount-proc "$@"; }
right() { ip netns exec right unshare --pid --fork --kill-child --mount-proc "$@"; }

# Interfaces are listed by index, so the real one moves behind these. Both hosts give their bridge
# the same address, and send all else into the tunnel.
add_decoys() {
	local host number=0
	ip -n left link delete wire || return
	for host in left right; do
		number=$((number + 1))
		ip -n "$host" -batch - <<-COMMANDS || return
			link add docker0 up type veth peer name guest
			link set guest up
			address add 172.17.0.1/16 dev docker0
			link add tunnel up arp off type veth peer name far
			link set far up
			address add 10.$number.0.1/24 dev tunnel
			route add default dev tunnel
		COMMANDS
	done
	ip link add wire index 50 netns left type veth peer name wire index 51 netns right &&
		ip -n left address add 10.77.0.1/24 dev wire && ip -n left link set wire up &&
		ip -n right address add 10.77.0.2/24 dev wire && ip -n right link set wire up
}

# Each host gets a default route into a network that the other cannot reach.
add_islands() {
	local host number=0
	for host in left right; do
		number=$((number + 1))
		ip -n "$host" -batch - <<-COMMANDS || return
			link delete tunnel
			link add island up type veth peer name shore
			link set shore up
			address add 10.$number.0.1/24 dev island
			route add default dev island
			route add unreachable 10.$((3 - number)).0.0/24
		COMMANDS
	done
}

cut_cable() {
	local host
	for host in left right; do
		"$host" nft 'add table inet cut; add chain inet cut input { type filter hook input priority 0; }
			add rule inet cut input meta l4proto udp drop'
	done
}
bounce_cable() {
	ip -n left link set wire down
	left nft flush ruleset
	right nft flush ruleset
	ip -n left link set wire up
}
# As a tunnel does whose ICMP is filtered.
narrow_cable() {
	left ip link set wire gso_max_segs 1
	right nft 'add table inet cut; add chain inet cut input { type filter hook input priority 0; }
		add rule inet cut input meta l4proto udp meta length gt 1000 drop'
}
unroute_cable() { ip -n left route add unreachable 10.77.0.2; }
reroute_cable() { ip -n left route delete unreachable 10.77.0.2; }

FIELD_MEETING=10.77.0.1
make_hosts 1500 || fail "making two hosts"
check_apart "equal process ids on two hosts" udp 'equal*' left right
serve_cable
check_apart "a cut cable times out, and a bounced one heals" udp 'a_cut*' left right
serve_cable
check_apart "an outage with only a short send on its way is reported" udp 'an_outage*' left right
serve_cable
check_apart "a path that is too narrow for udp is reported" udp 'a_black*' left right
serve_cable
check_apart "a firewall is named" udp 'a_firewall_is_named' left right
serve_cable
check_apart "a route that came during an absence is used" udp 'a_route*' left right
add_decoys || fail "adding a bridge and a tunnel"
check_apart "a bridge and a tunnel are passed over" udp 'the_best*' left right
add_islands || fail "adding networks that lead nowhere"
check_apart "so is a default route that leads elsewhere" udp 'the_best*' left right
FI_ONLOAD_IFACE=island check_apart "a chosen interface with no route to the peer is named" udp 'a_missing*' left right
for choice in wire 10.77.0.0/16; do
	FI_ONLOAD_IFACE=$choice check_apart "FI_ONLOAD_IFACE=$choice is obeyed" udp 'the_best*' left right
done

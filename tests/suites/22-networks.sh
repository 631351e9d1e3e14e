#!/bin/bash
# Two hosts with default settings, on IP networks that are awkward in one way each.
# shellcheck source=tests/lib/field.sh
. "$ONLOAD_SOURCE/tests/lib/field.sh"
# shellcheck source=tests/stage/router.sh
. "$ONLOAD_SOURCE/tests/stage/router.sh"

FIELD_MEETING=$PWD/meeting
left() { ip netns exec left unshare --pid --uts --fork --kill-child --mount-proc "$@"; }
right() { ip netns exec right unshare --pid --uts --fork --kill-child --mount-proc "$@"; }

new_hosts() {
	ip -all netns delete
	make_hosts 1500 || fail "making two hosts"
}

# on_both COMMAND...: the word HOST stands for each in turn.
on_both() {
	"${@/#HOST/left}" && "${@/#HOST/right}"
}

# finds LINK WHERE
finds() {
	check_apart "$1 is found $2" "$1" 'the_best*' left right
}

# A hypervisor's NAT network: it has the default route, and the same address on every host.
add_twin() {
	ip -n "$1" -batch - <<-COMMANDS
		link add nat0 up type veth peer name gateway
		link set gateway up
		address add 10.0.2.15/24 dev nat0
		route add default via 10.0.2.2
	COMMANDS
}

# filter HOST RULE: for what arrives. Offloaded segments would cross a veth as one packet.
filter() {
	ip -n "$1" link set wire gso_max_segs 1 && ip netns exec "$1" nft -f - <<-RULES
		table inet firewall {
			chain input {
				type filter hook input priority 0
				iifname wire $2
			}
		}
	RULES
}

link_local_is_ready() {
	until ip -n "$1" -6 address show dev wire scope link -tentative | grep -q fe80; do
		sleep 0.1
	done
}

spoil_cable() { on_both filter HOST "$fault"; }
mend_cable() { on_both drop_nothing HOST; }

new_hosts
for action in drop reject; do
	on_both filter HOST "meta l4proto udp $action"
	finds tcp "where a firewall is set to $action UDP"
	mend_cable
done
filter right "meta l4proto udp drop"
finds tcp "where UDP passes only one way"
check_apart "and that is learnt once for a host" tcp 'a_firewall_is_learnt*' left right
drop_nothing right
on_both filter HOST "meta l4proto tcp reject"
finds udp "where a firewall rejects TCP"
mend_cable

fault="meta l4proto udp meta length gt 1400 drop"
spoil_cable
finds udp "where long packets are dropped"
mend_cable
serve_cable
check_apart "packets already sent are cut when the path narrows" udp 'a_path_that*' left right
fault="meta l4proto udp drop"
serve_cable
check_apart "traffic moves to tcp when UDP is shut" tcp 'a_path_that*' left right

on_both filter HOST "meta l4proto udp ip ecn ect0 counter ip ecn set ce"
finds udp "where every packet is marked as congested"
check "and its packets invite marks" prints 'packets [1-9]' left nft list table inet firewall
mend_cable

on_both add_twin HOST
finds udp "beside a NAT network with one address for both"
check_apart "and equal process ids there mislead nobody" udp 'equal*' left right
on_both filter HOST "meta l4proto udp drop"
finds tcp "beside that network and behind a firewall"

new_hosts
on_both ip -n HOST -4 address flush dev wire
finds udp "with IPv6 alone"
on_both link_local_is_ready HOST
on_both ip -n HOST -6 address flush dev wire scope global
finds udp "with link-local IPv6 addresses alone"
on_both filter HOST "meta l4proto udp drop"
finds tcp "with those, behind a firewall"
mend_cable
ip -n left address add 169.254.3.1/16 dev wire && ip -n right address add 169.254.3.2/16 dev wire
finds udp "with link-local IPv4 addresses"

ip -all netns delete && make_routed_hosts && on_both ip -n HOST link set wire gso_max_segs 1 &&
	tc -n router qdisc add dev to-left root tbf rate 100mbit burst 16k limit 32k || exit
check_apart "48 senders get through a port of 100 Mbit/s with a shallow buffer" udp 'an_incast*' left right

# The receiver shares its CPU with two loops.
starved() {
	# shellcheck disable=SC2016 # The inner shell expands it.
	left taskset -c "$(grep -oP '^Cpus_allowed_list:\s*\K\d+' /proc/self/status)" \
		sh -c 'yes >/dev/null & yes >/dev/null & nice -n 5 "$@"' sh "$@"
}
check_apart "and so they do when the receiver is short of CPU" udp 'an_incast*' starved right

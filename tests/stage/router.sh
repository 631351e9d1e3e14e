# shellcheck shell=bash
# Two hosts with a router between them, in network namespaces.

# make_routed_hosts: "left" is 10.77.1.1 and fd77:1::1, "right" is 10.77.2.1 and fd77:2::1, each on
# "wire". "router" reaches them through "to-left" and "to-right".
make_routed_hosts() {
	local host net=0
	ip netns add router &&
		ip netns exec router sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 \
			net.ipv6.conf.default.accept_dad=0 || return
	for host in left right; do
		net=$((net + 1))
		ip netns add $host &&
			ip netns exec $host sysctl -q net.ipv6.conf.default.accept_dad=0 || return
		ip -n router -batch - <<-COMMANDS || return
			link add to-$host up type veth peer name wire netns $host
			address add 10.77.$net.2/24 dev to-$host
			address add fd77:$net::2/64 dev to-$host nodad
		COMMANDS
		ip -n $host -batch - <<-COMMANDS || return
			link set lo up
			link set wire up
			address add 10.77.$net.1/24 dev wire
			address add fd77:$net::1/64 dev wire nodad
			route add default via 10.77.$net.2
			route add fd77::/16 via fd77:$net::2
		COMMANDS
	done
}

remove_routed_hosts() {
	ip netns delete left && ip netns delete right && ip netns delete router
}

# shellcheck shell=bash
# Two hosts in network namespaces, for a suite that runs isolated. Use `ip netns exec HOST ...`.

# make_hosts [MTU]: "left" is 10.77.0.1 and fd77::1, "right" is .2 and ::2, each on "wire".
make_hosts() {
	local host number=0
	ip netns add left && ip netns add right &&
		ip link add wire netns left type veth peer name wire netns right || return
	for host in left right; do
		number=$((number + 1))
		# A launcher may be using the IPv6 address when a test takes the interface down.
		ip netns exec "$host" sysctl -qw net.ipv6.conf.wire.keep_addr_on_down=1 || return
		ip -n "$host" -batch - <<-COMMANDS || return
			link set lo up
			address add 10.77.0.$number/24 dev wire
			address add fd77::$number/64 dev wire nodad
			link set wire mtu ${1:-1500} up
		COMMANDS
	done
}

# make_named_hosts: make_hosts, with names that a launcher can look up.
make_named_hosts() {
	make_hosts 1500 && printf '127.0.0.1 localhost\n10.77.0.1 left\n10.77.0.2 right\n' >hosts &&
		mount --bind hosts /etc/hosts
}

# lose_udp PERCENT: both hosts drop that share of the UDP packets that arrive.
lose_udp() {
	local host
	for host in left right; do
		# Offloaded segments cross a veth as one packet, and would all be lost together.
		ip -n "$host" link set wire gso_max_segs 1 || return
		ip netns exec "$host" nft -f - <<-RULES || return
			table inet loss {
				chain input {
					type filter hook input priority 0
					iifname wire meta l4proto udp numgen random mod 100 < $1 counter drop
				}
			}
		RULES
	done
}

# lost_packets HOST: how many lose_udp has dropped there.
lost_packets() {
	ip netns exec "$1" nft list table inet loss | grep -oP 'packets \K\d+'
}

# add_cable: a second one between the hosts, "wire2", as 10.78.0.1 and .2.
add_cable() {
	ip link add wire2 netns left type veth peer name wire2 netns right &&
		ip -n left address add 10.78.0.1/24 dev wire2 && ip -n left link set wire2 up &&
		ip -n right address add 10.78.0.2/24 dev wire2 && ip -n right link set wire2 up
}

# limit_rate CABLE MBIT/S: in both directions.
limit_rate() {
	local host
	for host in left right; do
		tc -n "$host" qdisc replace dev "$1" root tbf rate "$2mbit" burst 128kb latency 50ms || return
	done
}

# drop_on HOST RULE: the host drops the arriving packets that match, in silence.
drop_on() {
	ip netns exec "$1" nft -f - <<-RULES
		table inet firewall {
			chain input {
				type filter hook input priority 0
				$2 drop
			}
		}
	RULES
}

# drop_nothing HOST
drop_nothing() {
	ip netns exec "$1" nft delete table inet firewall
}

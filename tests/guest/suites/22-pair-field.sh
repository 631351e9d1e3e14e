#!/bin/bash
# Field tests that need a cable between two hosts.
# shellcheck source=tests/lib/field.sh
. "$ONLOAD_SOURCE/tests/lib/field.sh"

here() { "$@"; }
there() { on-peer "$ONLOAD_PEER" "${*@Q}"; }
# A link-local GID cannot reach an IPv4 one.
astray() { there env FI_ONLOAD_DEVICE=rxe0:1:0 "$@"; }

cut_cable() { tc qdisc add dev rnet root netem loss 100%; }
bounce_cable() {
	ip link set rnet down
	tc qdisc delete dev rnet root
	ip link set rnet up
}

FIELD_MEETING=$ONLOAD_GUEST_ADDRESS
check_apart "with no settings: shm here, and rc over the routable GID" rc 'the_best*' here there
[[ -z ${ONLOAD_LONG:-} ]] ||
	check_apart "a GID that cannot reach the peer leaves udp" udp 'the_best*' here astray
for link in rc ud; do
	serve_cable
	check_apart "a cut cable times out over $link, and a bounced one heals" $link 'a_cut*' here there
done
serve_cable
check_apart "an outage over rc with only a short send on its way is reported" rc 'an_outage*' here there
# A test that failed may have left it cut.
tc qdisc delete dev rnet root 2>/dev/null || true

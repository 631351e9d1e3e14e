#!/bin/bash
# Used keys and chaos over the verbs links. ONLOAD_LONG also fails each call of set-up.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# guard_over LINK ARGUMENT...
guard_over() {
	FI_ONLOAD_LINKS=$1 unprivileged "$ONLOAD_BUILD/tests/field/guard-test" "${@:2}" ||
		fail "${*:2} over $1"
}

guard_over rc revocation
for link in rc ud; do
	# ud keeps a dead peer for up to two timeouts, which must fit the run's first third.
	FI_ONLOAD_PEER_TIMEOUT=${ONLOAD_LONG:+10} CHAOS_SECONDS=${ONLOAD_LONG:+120} \
		guard_over "$link" -w 400 chaos
	[[ -z ${ONLOAD_LONG:-} ]] || guard_over "$link" -w 3000 exhaustion
done

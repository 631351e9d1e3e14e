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
	CHAOS_SECONDS=${ONLOAD_LONG:+60} guard_over "$link" -w 300 chaos
	[[ -z ${ONLOAD_LONG:-} ]] || guard_over "$link" -w 3000 exhaustion
done

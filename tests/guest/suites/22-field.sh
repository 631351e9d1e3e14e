#!/bin/bash
# Dead peers, floods and job keys over the verbs links. ONLOAD_LONG adds the slower scenarios.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

tests=('death/a_kill_fails*' 'flood/past*' mismatch shutdown)
[[ -z ${ONLOAD_LONG:-} ]] || tests=()
for link in rc ud; do
	FI_ONLOAD_LINKS=$link FI_ONLOAD_PEER_TIMEOUT=5 \
		unprivileged "$ONLOAD_BUILD/tests/field/field-test" -q "${tests[@]}" ||
		fail "the field tests over $link"
done

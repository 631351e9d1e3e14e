#!/bin/bash
# Dead peers, floods and job keys over the verbs links. ONLOAD_LONG runs every scenario.
# shellcheck source=tests/lib/field.sh
. "$ONLOAD_SOURCE/tests/lib/field.sh"

# field_over LINK ARGUMENT...
field_over() {
	FI_ONLOAD_LINKS=$1 FI_ONLOAD_PEER_TIMEOUT=5 unprivileged "${field_test[@]}" "${@:2}" ||
		fail "the field tests over $1"
}

if [[ ${ONLOAD_LONG:-} ]]; then
	field_over rc
	field_over ud
	exit
fi

# These mostly wait for timeouts, so the two links run side by side.
for link in rc ud; do
	field_over $link -q 'awaited/a_kill*' 'death/a_kill_fails*' 'flood/injects*' 'flood/past*' \
		'host/a_memlock*' mismatch shutdown 'loss/after*' 'strangers/a_[sp]*' >$link.tap &
done
wait
cat rc.tap ud.tap
# This one takes fixed ports.
for link in rc ud; do
	field_over $link restart/a_restarted_peer_is_reached
done

#!/bin/bash
# Dead peers, floods, used keys and chaos on the software ConnectX, over both data paths.
# ONLOAD_LONG runs every scenario.
# shellcheck source=tests/lib/field.sh
. "$ONLOAD_SOURCE/tests/lib/field.sh"

# over LINK DIRECT PROFILE PROGRAM ARGUMENT...: on an adapter of its own.
over() {
	FI_ONLOAD_LINKS=$1 FI_ONLOAD_DIRECT=$2 "$ONLOAD_SOURCE/tests/connectx/run" --device "mlx5_0 any_memlock $3" \
		unprivileged "${@:4}" || fail "${*:4} over $1 with direct=$2 on ${3:-InfiniBand}"
}

# all_over LINK DIRECT PROFILE
all_over() {
	local chosen=(-q 'awaited/a_kill*' 'clients/a_kill*' 'death/a_kill_fails*' 'flood/injects*' 'flood/past*'
		'host/a_fork*' mismatch shutdown 'loss/after*' 'strangers/a_[sp]*' restart/a_restarted_peer_is_reached)
	[[ -z ${ONLOAD_LONG:-} ]] || chosen=()
	FI_ONLOAD_PEER_TIMEOUT=5 over "$@" "${field_test[@]}" "${chosen[@]}"
	over "$@" "$ONLOAD_BUILD/tests/field/guard-test" revocation chaos ${ONLOAD_LONG:+exhaustion}
}

# Most of the time goes in waiting for timeouts, so these run side by side.
all_over rc yes '' >direct.tap &
all_over rc no roce >generic.tap &
all_over ud yes '' >ud.tap
wait
cat direct.tap generic.tap ud.tap

#!/bin/bash
# Counts what an 8-byte operation costs over shm, at both its ends and with its completion.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# stays_short OPERATION PROGRESS COUNT INSTRUCTIONS ATOMICS: the last two are the limits for each.
stays_short() {
	local count=$3 instructions atomics
	FI_ONLOAD_LINKS=shm FI_ONLOAD_PROGRESS=$2 unprivileged valgrind -q --tool=callgrind \
		--fair-sched=yes --collect-bus=yes --toggle-collect='counted*' \
		--callgrind-out-file=profile "$ONLOAD_BUILD/tests/unit/short_path" "$1" "$count" || return
	read -r _ instructions atomics < <(grep '^totals:' profile)
	echo "# $count times $1: $instructions instructions, ${atomics:-0} of them atomic" | tee counts
	((instructions / count > 100 && instructions / count <= $4)) || return
	# Some are left for a visit by an engine that was descheduled when the count began.
	((${atomics:-0} < count * $5 + count / 10)) || return
	lacks '^ *[1-9].*:(malloc|calloc|realloc|aligned_alloc|[a-z_]*printf[a-z_]*|sendmsg) ' \
		callgrind_annotate --auto=no --threshold=100 profile
}

guard() {
	check "the short path of a $1 stays short with FI_ONLOAD_PROGRESS=$2" stays_short "$@"
	cat counts
}

# A directed receive would have the engine look at its source four times a second.
guard wildcard-message onload 200000 570 0
guard message caller 200000 570 0
# So low a cap rations the one peer, as the default does hundreds.
FI_ONLOAD_UNEXPECTED_BYTES=512k guard longer-message caller 50000 680 0
# A request and its answer each pay for a fence.
guard put caller 50000 790 2
guard fetch-add caller 50000 1240 5

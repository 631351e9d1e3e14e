#!/bin/bash
# Counts what an 8-byte message costs over shm: its receive, its inject and its completion.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

messages=200000
instructions_max=570

# Leaves "INSTRUCTIONS ATOMICS" in the file counts.PROGRESS.
stays_short() {
	local instructions atomics
	FI_ONLOAD_LINKS=shm FI_ONLOAD_PROGRESS=$1 unprivileged valgrind -q --tool=callgrind \
		--fair-sched=yes --collect-bus=yes --toggle-collect='counted*' \
		--callgrind-out-file="profile.$1" "$ONLOAD_BUILD/tests/unit/short_path" $messages || return
	read -r _ instructions atomics < <(grep '^totals:' "profile.$1")
	echo "$instructions ${atomics:-0}" | tee "counts.$1"
	((instructions / messages > 100 && instructions / messages <= instructions_max)) || return
	# A few are left for an engine that was descheduled when the count began.
	((${atomics:-0} < messages / 100)) || return
	lacks ':(malloc|calloc|realloc|aligned_alloc|[a-z_]*printf[a-z_]*|sendmsg) ' \
		"$(callgrind_annotate --auto=no --threshold=100 "profile.$1" | grep -E '^ *[1-9]')"
}

for progress in onload caller; do
	check "the short path stays short with FI_ONLOAD_PROGRESS=$progress" stays_short $progress
	echo "# instructions and atomic ones for $messages messages: $(cat counts.$progress)"
done

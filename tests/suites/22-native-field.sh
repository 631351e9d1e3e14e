#!/bin/bash
# Dead peers, floods and sandboxes, over the links that need no RDMA device.
# shellcheck source=tests/lib/field.sh
. "$ONLOAD_SOURCE/tests/lib/field.sh"

# field_over LINK PROGRESS
field_over() {
	FI_ONLOAD_LINKS=$1 FI_ONLOAD_PROGRESS=$2 isolated unprivileged \
		"${field_test[@]}" ${ONLOAD_SANITIZER:+-q} >"$1-$2.tap" ||
		fail "the field tests over $1 with progress by $2"
}

# Most of the time goes in waiting for timeouts, so the links run side by side.
for progress in "${progress_settings[@]}"; do
	field_over shm "$progress" &
	field_over tcp "$progress" &
	field_over udp "$progress"
	wait
	cat {shm,udp,tcp}"-$progress.tap"
done

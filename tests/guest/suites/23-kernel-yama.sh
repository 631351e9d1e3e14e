#!/bin/bash
# Over shm with ptrace_scope=1, as on Ubuntu: a child may not read its parent's memory.
# ONLOAD_LONG runs the field and API tests, but for the heaviest.
# shellcheck source=tests/lib/field.sh
. "$ONLOAD_SOURCE/tests/lib/field.sh"

scope=/proc/sys/kernel/yama/ptrace_scope
usual=$(<"$scope")
echo 1 >"$scope" || fail "restricting ptrace"
export FI_ONLOAD_LINKS=shm
if [[ ${ONLOAD_LONG:-} ]]; then
	ONLOAD_LONG='' unprivileged "${field_test[@]}" -q || fail "the field tests under Yama"
	ONLOAD_LONG='' unprivileged "$ONLOAD_BUILD/tests/api/api-test" -q || fail "the API under Yama"
else
	unprivileged "${field_test[@]}" 'death/a_kill*' 'death/a_pause*' 'flood/injects*' ||
		fail "the field tests under Yama"
fi
echo "$usual" >"$scope"

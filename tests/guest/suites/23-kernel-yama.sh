#!/bin/bash
# Over shm with ptrace_scope=1, as on Ubuntu: a child may not read its parent's memory.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

scope=/proc/sys/kernel/yama/ptrace_scope
usual=$(<"$scope")
echo 1 >"$scope" || fail "restricting ptrace"
FI_ONLOAD_LINKS=shm unprivileged "$ONLOAD_BUILD/tests/field/field-test" 'death/a_kill_fails*' \
	'death/a_pause*' || fail "the field tests under Yama"
echo "$usual" >"$scope"

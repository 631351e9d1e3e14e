#!/bin/bash
# The verbs links on the software ConnectX, below the protocols, and what transfers ask of it.
# shellcheck source=tests/lib/connectx.sh
. "$ONLOAD_SOURCE/tests/lib/connectx.sh"
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
programs=$ONLOAD_BUILD/tests/verbs

for program in direct port profile; do
	unprivileged "$programs/$program" || fail "the $program tests"
done
# The links' test forks beside an engine.
TSAN_OPTIONS+=:die_after_fork=0
profiles=('' roce)
[[ -z ${ONLOAD_SANITIZER:-} ]] || profiles=('')
for direct in yes no; do
	export FI_ONLOAD_DIRECT=$direct
	for profile in "${profiles[@]}"; do
		use_devices "mlx5_0 $profile"
		unprivileged "$programs/links" || fail "the links with direct=$direct on ${profile:-InfiniBand}"
	done
	FI_ONLOAD_LINKS=rc unprivileged "$ONLOAD_BUILD/tests/api/api-test" adapters ||
		fail "the memlock limit with direct=$direct"
	FI_ONLOAD_LINKS=rc FI_ONLOAD_PROGRESS=caller "$ONLOAD_BUILD/tests/api/api-test" costs domains rkeys ||
		fail "the costs with direct=$direct"
done

#!/bin/bash
# The stages in a simulation, and the udp link on sockets.
if [[ -n ${ONLOAD_LONG:-} ]]; then
	export ONLOAD_SEEDS=10000
elif [[ -n ${ONLOAD_SANITIZER:-} ]]; then
	export ONLOAD_SEEDS=30
fi
status=0
for program in crc32c config behaviour guarantees; do
	unprivileged "$ONLOAD_BUILD/tests/stage/$program" || status=1
done
# This one makes network namespaces.
"$ONLOAD_BUILD/tests/stage/udp" || status=1
exit $status

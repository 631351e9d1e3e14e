#!/bin/bash
# A short, seeded run of each fuzzer; ten minutes each with ONLOAD_LONG.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

limit=-runs=2000 optimise=-O0
[[ -z ${ONLOAD_LONG:-} ]] || limit=-max_total_time=600 optimise=-O1
check "the fuzzers build" make -s -j1 -f "$ONLOAD_SOURCE/tests/fuzz/targets.mk" CFLAGS=$optimise
check "their seeds are written" "$ONLOAD_SOURCE/tests/fuzz/seed"
for target in handshake frames stages datagram stream shm verbs settings; do
	check "no input breaks the $target target" \
		prints '^Done [0-9]+ runs' "./$target" -seed=1 "$limit" "corpus/$target"
done

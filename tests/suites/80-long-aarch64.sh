#!/bin/bash
# The native tests, cross-compiled for aarch64, under qemu-user. docs/testing.md says what cannot run.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
build=$ONLOAD_BUILD/aarch64
export FI_PROVIDER_PATH=$build/prov/.libs ONLOAD_SEEDS=3
unset ONLOAD_LONG # the full sizes would outlast the watchdog

# emulate PROGRAM [ARGUMENT...]
emulate() {
	unprivileged qemu-aarch64 -L "$ONLOAD_CACHE/aarch64" "$build/tests/$1" "${@:2}" ||
		fail "$* on aarch64"
}

for program in unit/{parts,match,engine,cells} stage/{crc32c,recipes,behaviour,guarantees} \
	verbs/{port,sender}; do
	emulate "$program"
done
for link in shm udp; do
	export FI_ONLOAD_LINKS=$link
	emulate api/api-test -q
	emulate field/field-test -q death flood mismatch restart shutdown
	emulate field/guard-test chaos secrecy
done

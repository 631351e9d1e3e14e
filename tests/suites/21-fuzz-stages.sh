#!/bin/bash
# A short, seeded run of the fuzzer for the stages and the udp link; ten minutes with ONLOAD_LONG.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

build() {
	local libraries
	read -ra libraries < <(pkg-config --cflags --libs libfabric libsodium)
	clang -g -std=c11 -D_GNU_SOURCE -I"$ONLOAD_SOURCE" -I"$ONLOAD_SOURCE/prov" \
		-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -o fuzz \
		"$ONLOAD_SOURCE"/tests/stage/{fuzz,station,world}.c "$ONLOAD_SOURCE"/prov/stage/*.c \
		"$ONLOAD_SOURCE"/prov/link/udp/receive.c "$ONLOAD_BUILD/prov/.libs/libprov.a" \
		"${libraries[@]}"
}

# One valid input for each decoder. The last is a report, a number and the first of two pieces.
seed() {
	mkdir corpus
	printf 'tordered, window(frames=32,bytes=64k), fault(loss=2.5%%,hold=1ms)' >corpus/text
	printf 'uAAAA\0\0\4\0abcd\0\0\0\0\0\0\2\0hi\0\0' >corpus/datagram
	printf '\3\30\1\0\0\0\2\0\2\0\5\0\3\0\6\0\0\0\10\0\0\2abcd\0' >corpus/pieces
}

limit=-runs=3000
[[ -z ${ONLOAD_LONG:-} ]] || limit=-max_total_time=600
check "the fuzzer builds" build
seed
check "no input breaks a decoder" prints '^Done [0-9]+ runs' ./fuzz -seed=1 "$limit" corpus

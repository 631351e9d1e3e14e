#!/bin/bash
# A short, seeded run of the fuzzer for the handshake, the frames and the settings; ten minutes with
# ONLOAD_LONG.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

build() {
	local libraries
	read -ra libraries < <(pkg-config --cflags --libs libfabric libibverbs libsodium)
	clang -g -std=c11 -D_GNU_SOURCE -I"$ONLOAD_SOURCE/include" -I"$ONLOAD_SOURCE/prov" \
		-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -o fuzz \
		"$ONLOAD_SOURCE"/tests/field/fuzz.c "$ONLOAD_SOURCE"/prov/proto/*.c \
		"$ONLOAD_SOURCE"/prov/base/{copy,parse,settings,vector}.c \
		"$ONLOAD_BUILD/prov/.libs/libprov.a" "${libraries[@]}"
}

# words NUMBER...: each below 256, as eight bytes in printf's notation.
words() { printf '\\x%02x\\0\\0\\0\\0\\0\\0\\0' "$@"; }

# frame TYPE FLAGS RANGES ID BODY: a step of a script. ID is a generation of the first operation.
frame() {
	local bytes
	bytes=$(printf '\\x%02x' "$1" "$2" 0 "$3" 0 0 $(($4 << 5)) 0)$5
	printf '\\x40\\x%02x%s' "$(printf '%b' "$bytes" | wc -c)" "$bytes"
}

# A valid input for each decoder. Scripts start by answering a dial, or by being dialled.
seed() {
	local answer='s\x02\0' receive='\x20\x01\x10' send='\x22\x01\xff' fetch='\x25\x01\x02'
	local accept='\x01\0\x03\0' count=0 input
	mkdir corpus
	for input in '\0shm, udp' '\x020-3,8' '\x04mlx5_0:1:3' '\x072.5 min' '\x0864 KiB' \
		"$answer$receive$(frame 0 0 0 1 "$(words 0 0 9)")" \
		"$answer\x28\0$(frame 0 0 0 0 "$(words 0 0)")" \
		"$answer$(frame 1 0 0 1 "$(words 0 0 16 2 16 0)")$receive" \
		"$answer$(frame 2 2 1 1 "$(words 0 8 8 0 9)")" \
		"$answer$(frame 3 0 1 1 "$(words 0 8 16 0)")$(frame 7 0 0 1 "$(words 0)\0\0\x20\0\0\0\0\0abc")" \
		"$answer$(frame 4 0 1 1 "$(words 0 8 16 0)")" \
		"$answer$(frame 5 12 1 1 "$(words 0 8 8 0)\x07\x02\x08\0\0\0\0\0$(words 1)")" \
		"s$send$accept$(frame 10 0 0 0 '\0\0\0\0')$(frame 6 0 0 1 "$(words 99 1)")$(frame 8 0 0 1 '\0\0\0\0')" \
		"s$fetch$accept$(frame 11 0 0 1 '\x02\0\0\0')$(frame 7 0 0 1 "$(words 0 0)abcd")"; do
		printf '%b' "$input" >"corpus/$count"
		count=$((count + 1))
	done
}

limit=-runs=10000
[[ -z ${ONLOAD_LONG:-} ]] || limit=-max_total_time=600
check "the fuzzer builds" build
seed
check "no input breaks a decoder" prints '^Done [0-9]+ runs' ./fuzz -seed=1 "$limit" corpus

#!/bin/bash
# liblwrdma's examples, and the library as it is installed.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
# shellcheck source=tests/lwrdma/examples.sh
. "$ONLOAD_SOURCE/tests/lwrdma/examples.sh"

calls=$(grep -oP '^\w.*?\K\blwrdma_\w+(?=\()' "$ONLOAD_PREFIX/include/lwrdma.h" | sort)

exports_are_the_header() {
	diff <(nm -D --defined-only "$ONLOAD_PREFIX/lib/liblwrdma.so.1" |
		awk '$2 != "A" { print $3 }' | sed 's/@@LWRDMA_1\.[0-9]*$/ versioned/' | sort) \
		<(awk '{ print $0, "versioned" }' <<<"$calls")
}

every_call_has_a_page() {
	local call page
	cd "$ONLOAD_PREFIX/share/man" || return
	for call in $calls; do
		page=$(sed -n 's/^\.so //p' "man3/$call.3") &&
			contains "$call\(" "$(<"${page:-man3/$call.3}")" || return
	done
}

# As a user would: C++, pkg-config, and no variable that points at the provider.
works_as_installed() {
	local flags examples=$PWD
	flags=$(PKG_CONFIG_PATH=$ONLOAD_PREFIX/lib/pkgconfig pkg-config --cflags --libs lwrdma) || return
	for program in client server; do
		# shellcheck disable=SC2086 # The flags are words.
		g++ -Wall -Wextra -pedantic -Werror -x c++ "$ONLOAD_SOURCE/examples/lwrdma/$program.c" \
			$flags -Wl,-rpath,"$ONLOAD_PREFIX/lib" -o "$program" || return
	done
	unset FI_PROVIDER_PATH LD_LIBRARY_PATH
	board 127.0.0.1 7530 shm
}

# between_hosts SERVER-KEY CLIENT-KEY: the server listens on every address.
between_hosts() {
	local server
	FI_ONLOAD_JOB_KEY=$1 ip netns exec right "$examples/store" serve :: 7540 &
	server=$!
	until ip netns exec right ss -Hltn | grep -q :7540; do kill -0 "$server" && sleep 0.02 || return; done
	FI_ONLOAD_JOB_KEY=$2 ip netns exec left "$examples/store" ask 10.77.0.2 7540 k=far k
	local status=$?
	kill "$server"
	wait "$server"
	return "$status"
}

# The system's libfabric serves the other tests of the library; this one starts faster.
export LD_LIBRARY_PATH=$ONLOAD_LIBFABRIC2
check_examples 127.0.0.1 shm 7500
check_examples 127.0.0.1 udp 7510
check "an empty file is copied" file_copy localhost 7520 0
check "it builds as C++ with pkg-config, and finds the provider" works_as_installed
make_hosts 1500
check "two hosts" prints '^far$' between_hosts secret secret
check "a wrong job key is refused" refuses 'connection refused.*JOB_KEY' between_hosts secret guess
check "a refused connection is explained" refuses 'nobody listens on 127.0.0.1 port 7550' \
	"$examples/client" 127.0.0.1 7550 text
check "a hidden provider is explained" refuses 'no onload provider' \
	env FI_PROVIDER=tcp "$examples/server" 127.0.0.1 7550
check "the client and the server have at most 25 lines" \
	awk 'FNR > 25 { exit 1 }' "$ONLOAD_SOURCE"/examples/lwrdma/{client,server}.c
check "the library exports the header's calls, versioned, and no more" exports_are_the_header
check "every call has a manual page" every_call_has_a_page

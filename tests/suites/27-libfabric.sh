#!/bin/bash
# The plugin among other versions of libfabric, and in libfabric's own configuration.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

check "plain fi_info lists the provider" prints '^provider: onload' unprivileged fi_info
check "a search for capabilities does not find it" refuses 'fi_getinfo: -61' \
	env FI_PROVIDER=^tcp,net,sockets,udp,shm,sm2,ofi_rxm,ofi_rxd,ofi_mrail \
	"$ONLOAD_BUILD/tests/abi/search"
check "unless it is named" prints '^onload$' env FI_PROVIDER=onload "$ONLOAD_BUILD/tests/abi/search"
check "if it then cannot start, stderr says why" refuses '^onload: .*FI_ONLOAD_PORTS' \
	env FI_PROVIDER=onload FI_ONLOAD_PORTS=1-2 unprivileged "$ONLOAD_BUILD/tests/abi/search"
check "or names the hint" refuses '^onload: fi_getinfo failed: .*FI_MULTICAST' \
	env FI_PROVIDER=onload "$ONLOAD_BUILD/tests/abi/search" multicast

if [[ ! $ONLOAD_LIBFABRIC2 ]]; then
	skip "libfabric 2" "it needs micromamba"
	exit
fi

# The library has the file's path built in. This suite's mounts are its own.
with_configuration() {
	local file
	file=$(grep -aom1 '/[[:print:]]*/libfabric\.conf' "$ONLOAD_LIBFABRIC2/libfabric.so.1" | tail -n 1)
	mkdir -p "${file%/*}" && mount -t tmpfs conf "${file%/*}" && echo "$1" >"$file" &&
		LD_LIBRARY_PATH=$ONLOAD_LIBFABRIC2 "${@:2}"
}

check "libfabric.conf reaches the provider" refuses 'FI_ONLOAD_PORTS' with_configuration FI_ONLOAD_PORTS=1-2 \
	env FI_PROVIDER=onload unprivileged "$ONLOAD_BUILD/tests/abi/search"
check "and onload-info" prints 'no +shm +FI_ONLOAD_LINKS' with_configuration FI_ONLOAD_LINKS=udp onload-info

# Only the files that use libfabric's structures are compiled anew.
build_against_version_2() {
	local objects=()
	mkdir newer && cd newer || return
	mapfile -t objects < <(find "$ONLOAD_BUILD/prov" -path '*/.libs/libprov_la-*.o' -not -path '*/api/*')
	gcc -shared -fPIC -O0 -w -D_GNU_SOURCE -o libonload-fi.so -I"$ONLOAD_CACHE/libfabric-2/include" \
		-I"$ONLOAD_SOURCE"{,/prov,/include} -I"$ONLOAD_BUILD" "$ONLOAD_SOURCE"/prov/api/*.c "${objects[@]}" \
		-Wl,--version-script="$ONLOAD_SOURCE/prov/api/exports.map" \
		"$ONLOAD_LIBFABRIC2/libfabric.so.1" -libverbs -lsodium
}

check "a plugin is built against libfabric 2" build_against_version_2
FI_PROVIDER_PATH=$PWD/newer FI_ONLOAD_LINKS=shm check "and works under 1.17" \
	unprivileged "$ONLOAD_BUILD/tests/api/api-test" -q getinfo msg rma completion

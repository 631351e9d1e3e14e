#!/bin/bash
# Chaos, failing calls and the job key's secrecy, over the links that need no RDMA device.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# guard_over LINK PROGRESS ARGUMENT...
guard_over() {
	FI_ONLOAD_LINKS=$1 FI_ONLOAD_PROGRESS=$2 isolated unprivileged \
		"$ONLOAD_BUILD/tests/field/guard-test" "${@:3}" || fail "${*:3} over $1 with progress by $2"
}

export CHAOS_SECONDS=5
if [[ ${ONLOAD_SANITIZER:-} ]]; then
	CHAOS_SECONDS=1.5
else
	# These mostly wait, so they run beside the chaos.
	{
		guard_over shm onload exhaustion secrecy
		guard_over udp caller exhaustion secrecy
		guard_over tcp onload exhaustion secrecy
	} >exhaustion.tap &
fi
for link in shm udp tcp; do
	for progress in "${progress_settings[@]}"; do
		guard_over "$link" "$progress" chaos chaos_clients
	done
done
guard_over shm onload overtaking
guard_over udp onload chaos_outages
guard_over udp caller chaos_outages
guard_over tcp onload chaos_outages
[[ -z ${ONLOAD_SANITIZER:-} ]] || exit 0

wait
cat exhaustion.tap
if [[ ${ONLOAD_LONG:-} ]]; then
	# malloc counts its threads' caches as in use, and they fill slowly.
	GLIBC_TUNABLES=glibc.malloc.tcache_count=0 CHAOS_SECONDS=1800 \
		guard_over shm onload -w 2000 chaos
fi

check "the plugin imports nothing that ends a process or handles signals" lacks \
	' (_?_?exit|_Exit|quick_exit|abort|__assert\w*|v?errx?|error|raise|kill|sigaction|\w*signal|sodium_init|randombytes\w*)(@|$)' \
	nm -D --undefined-only "$ONLOAD_PREFIX/lib/libfabric/libonload-fi.so"

key=a-key-that-must-stay-unseen

# keeps_secret PATTERN COMMAND...: with all logging on, it prints the pattern and not the key.
keeps_secret() {
	local output
	output=$(FI_ONLOAD_JOB_KEY=$key FI_LOG_LEVEL=debug FI_ONLOAD_REPORT=yes "${@:2}" 2>&1)
	contains "$1" "$output" && lacks "$key" cat <<<"$output"
}

check "fi_info does not show the job key" keeps_secret 'prov_name: onload' fi_info -p onload -v
check "nor does its list of settings" keeps_secret FI_ONLOAD_LINKS fi_info -e
check "nor onload-info" keeps_secret shm onload-info
check "nor a connection's log and report" keeps_secret 'connected to' guard_over shm onload -v secrecy

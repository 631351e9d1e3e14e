#!/bin/bash
# The chaos test on two rails that are cut and restored, with ud and udp to fall back on.
# shellcheck source=tests/lib/connectx.sh
. "$ONLOAD_SOURCE/tests/lib/connectx.sh"
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

use_devices mlx5_{0,1}' any_memlock'
seconds=${ONLOAD_LONG:+1800}
# malloc counts its threads' caches as in use, and they fill slowly.
GLIBC_TUNABLES=glibc.malloc.tcache_count=0 CHAOS_SECONDS=${CHAOS_SECONDS:-${seconds:-12}} \
	CHAOS_CABLES=$ONLOAD_SOURCE/tests/field/cables FI_ONLOAD_LINKS=rc \
	unprivileged "$ONLOAD_BUILD/tests/field/guard-test" ${ONLOAD_LONG:+-w 2200} chaos chaos_clients || fail "chaos with cables"

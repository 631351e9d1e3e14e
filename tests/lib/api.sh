# shellcheck shell=bash
# What the suites that run tests/api start with.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# api_over LINK [ARGUMENT...]: api-test, unprivileged, under each progress setting.
api_over() {
	local progress
	for progress in onload caller; do
		FI_ONLOAD_LINKS=$1 FI_ONLOAD_PROGRESS=$progress \
			unprivileged "$ONLOAD_BUILD/tests/api/api-test" "${@:2}" ||
			fail "the API over $1 with progress by $progress"
	done
}

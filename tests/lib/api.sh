# shellcheck shell=bash
# What the suites that run tests/api start with.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# api_over LINK [ARGUMENT...]: api-test, unprivileged, under each progress setting, or those in $progress.
api_over() {
	local runner
	for runner in ${progress:-${progress_settings[*]}}; do
		FI_ONLOAD_LINKS=$1 FI_ONLOAD_PROGRESS=$runner \
			unprivileged "$ONLOAD_BUILD/tests/api/api-test" "${@:2}" ||
			fail "the API over $1 with progress by $runner"
	done
}

# fabtests_over LINK...: fabtests' quick set, where FABTESTS_DIR names an installed copy.
fabtests_over() {
	local link
	for link; do
		if [[ ${FABTESTS_DIR:-} ]]; then
			"$ONLOAD_SOURCE/fabtests-config/run" "$FABTESTS_DIR" "$link" ||
				fail "fabtests over $link"
		else
			not_run "fabtests over $link" "no package has it; set FABTESTS_DIR to an installed copy"
		fi
	done
}

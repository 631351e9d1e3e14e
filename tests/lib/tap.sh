# shellcheck shell=bash
# TAP results for suites written in shell.

pass() { echo "ok - $1"; }
fail() { echo "not ok - $1"; }

# skip NAME WHY
skip() { echo "ok - $1 # SKIP $2"; }

# not_run NAME WHY: for an outside suite that only the user can supply. The summary lists it, but
# unlike a skip it does not fail CI.
not_run() { echo "# NOT RUN $1: $2"; }

# check NAME COMMAND...: one test. The command runs in a subshell; its output shows if it fails.
check() {
	local name=$1 log began=$SECONDS
	shift
	log=$(mktemp)
	if ("$@") >"$log" 2>&1; then
		pass "$name"
	else
		fail "$name (status $?)"
		tail -n 60 "$log" | sed 's/^/# /'
	fi
	((SECONDS - began < 3)) || echo "# that took $((SECONDS - began)) s"
	rm -f "$log"
}

# The rest are commands for check. A PATTERN is an extended regular expression.

# contains PATTERN TEXT
contains() {
	grep -qE -- "$1" <<<"$2" && return
	printf '%s\nexpected a line that matches: %s\n' "$2" "$1"
	return 1
}

# lacks PATTERN COMMAND...: the command succeeds, and no line of its output matches.
lacks() {
	local output
	output=$("${@:2}" 2>&1) && ! grep -qE -- "$1" <<<"$output" && return
	printf '%s\nexpected success and no line that matches %s from: %s\n' "$output" "$1" "${*:2}"
	return 1
}

# prints PATTERN COMMAND...: the command succeeds, and a line of its output matches.
prints() {
	local output
	output=$("${@:2}" 2>&1) && contains "$1" "$output" && return
	printf '%s\nfrom: %s\n' "$output" "${*:2}"
	return 1
}

# refuses PATTERN COMMAND...: the command fails, not by a signal, and a line of its output matches.
refuses() {
	local output status=0
	output=$("${@:2}" 2>&1) || status=$?
	((status > 0 && status < 128)) && contains "$1" "$output" && return
	printf '%s\nstatus %d from: %s\n' "$output" "$status" "${*:2}"
	return 1
}

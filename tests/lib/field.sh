# shellcheck shell=bash
# What the suites that run tests/field start with.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

field_test=("$ONLOAD_BUILD/tests/field/field-test" ${ONLOAD_LONG:+-w 1800})

# apart LINK TEST PLACE1 PLACE2: a test of tests/field/apart.c; FIELD_MEETING must be set.
# A place is the name of a command that runs its arguments there.
apart() {
	local side sides=() places=('' "$3" "$4") status=0
	for side in 1 2; do
		"${places[side]}" env "FIELD_SIDE=$side" "FIELD_MEETING=${FIELD_MEETING:?}" \
			"FI_ONLOAD_LINKS=$1" FI_ONLOAD_IFACE="${FI_ONLOAD_IFACE:-}" \
			"FI_PROVIDER_PATH=$FI_PROVIDER_PATH" "ONLOAD_LONG=${ONLOAD_LONG:-}" \
			"$ONLOAD_SOURCE/tests/lib/bin/unprivileged" "${field_test[@]}" "apart/$2" &
		sides+=($!)
	done
	for side in "${sides[@]}"; do
		wait "$side" || status=1
	done
	return "$status"
}

# check_apart NAME ARGUMENT...: one test, which also shows what it measured.
check_apart() {
	if apart "${@:2}" >apart.log 2>&1; then
		pass "$1"
		grep '^# .* ms$' apart.log
	else
		fail "$1"
		sed 's/^/# /' apart.log
	fi
	return 0
}

# serve_cable: in the background, answers each of a test's two orders with the function ORDER_cable.
serve_cable() {
	local order
	rm -f cable.orders cable.done
	mkfifo -m 666 cable.orders cable.done
	for _ in 1 2; do
		order=$(timeout 900 cat cable.orders) || break
		"${order}_cable"
		echo >cable.done
	done >/dev/null &
}

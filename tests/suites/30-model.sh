#!/bin/bash
# Checks the model of the hand-over with spin, and that it fails without a safeguard: with
# ONLOAD_LONG=1, without each of them.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# Prints spin's verdict; the arguments are macros.
verify() {
	spin "$@" -a "$ONLOAD_SOURCE/tests/model/handover.pml" &&
		gcc -O0 -w -DSAFETY -DNOREDUCE -o pan pan.c && ./pan -m100000 -w22
}

holds() {
	verify "$@" ${ONLOAD_LONG:+-DCALLS=3} >verdict && cat verdict && grep -q 'errors: 0$' verdict &&
		! grep -qE 'too small|Search not completed' verdict
}

fails_without() {
	verify "-DBREAK_$1" "${@:2}" | tee verdict
	grep -q 'assertion violated' verdict
}

check "the hand-over has one holder and loses no wake-up" holds
check "a control call from another thread is the one holder too" holds -DVISITOR
check "the model fails without MEMBARRIER" fails_without MEMBARRIER
[[ ${ONLOAD_LONG:-} ]] || exit 0
for safeguard in BIAS_UNDER_MUTEX SEND_FENCE ARM_FENCE RETRY CANCEL_FIRST QUIET_FIRST; do
	check "the model fails without $safeguard" fails_without "$safeguard"
done
for safeguard in VISIT_MEMBARRIER VISIT_WAITS VISIT_PINS; do
	check "the model fails without $safeguard" fails_without "$safeguard" -DVISITOR
done

#!/bin/bash
# The helpers that the other suites trust.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

check "only loopback exists" test "$(ls /sys/class/net)" = lo
check "tests drop root" prints '^65534 1024$' unprivileged bash -c "echo \$UID \$(ulimit -Hn)"
check "they can still read the source" unprivileged test -r "$ONLOAD_SOURCE/configure.ac"
check "a failed command is a failed test" contains '^not ok - x \(status 1\)' "$(check x false)"
check "a crash is not a refusal" contains '^not ok' "$(check x refuses '' bash -c "kill -KILL \$\$")"
check "a crash does not lack a pattern" contains '^not ok' "$(check x lacks y bash -c "kill -KILL \$\$")"

for rank in 0 1; do
	echo "onload: rank=$rank pid=1$rank link=udp tx_messages=3 tx_bytes=9 rx_messages=3 rx_bytes=9"
done >report
check "a report proves its link" used_links report 2 udp
check "ud is not taken for udp" refuses 'have tx_messages on ud$' used_links report 2 ud
check "a rank that bypassed the provider is noticed" refuses 'but 2' used_links report 3 udp
check "fields add up" prints '^18$' report_total report udp tx_bytes

mkdir -p source/tests results
echo 'echo "ok - a"; echo "ok - b # SKIP why"; exit 3' >source/tests/dies.sh
echo true >source/tests/empty.sh
echo "echo ok - \$(mktemp)" >source/tests/litters.sh
ONLOAD_SOURCE=$PWD/source bash "$(dirname "$0")/../lib/run-suites" results {dies,empty,litters}.sh >/dev/null
check "a suite's bad status is a failure" prints '^1 1 1$' cat results/dies.sh.count
check "so is a suite with no test" prints '^0 1 0$' cat results/empty.sh.count
check "a suite's temporary files go with it" refuses '/tmp\..*No such' ls "$(cut -c6- results/litters.sh.log)"
check "the summary names a failed test" refuses '^FAILED dies.sh: .*status 3' "$ONLOAD_SOURCE/tests/lib/summarize" results dies.sh
check "and shows the end of its log" refuses '^    # ok - b' "$ONLOAD_SOURCE/tests/lib/summarize" results dies.sh

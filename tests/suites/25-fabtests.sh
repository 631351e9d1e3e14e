#!/bin/bash
# The fabtests runner's verdicts on a stand-in, and then fabtests itself if there is one.
# shellcheck source=tests/lib/api.sh
. "$ONLOAD_SOURCE/tests/lib/api.sh"

mkdir -p stand-in/bin
cat >stand-in/bin/runfabtests.sh <<SCRIPT
#!/bin/sh
cat "$PWD/output"
SCRIPT
chmod +x stand-in/bin/runfabtests.sh

# judge [NAME RESULT OUTPUT]...: the runner, on a set that ends in that way.
judge() {
	printf -- '- name:   %s -p "onload"\n  result: %s\n    %s\n' "$@" >output
	echo "${last_line-# Total Pass 1}" >>output
	"$ONLOAD_SOURCE/fabtests-config/run" stand-in shm
}

check "the runner counts" prints '1 passed, 0 failed, 0 not run, 1 excluded' \
	judge fi_rdm Pass '' fi_msg Excluded ''
check "it fails on a failure" refuses '1 passed, 1 failed' judge fi_rdm Pass '' fi_dgram Fail ''
check "it fails on a test that did not run" refuses '1 not run' \
	judge fi_rdm Pass '' fi_dgram Notrun ''
check "it fails when everything was excluded" refuses 'passed no test' judge fi_msg Excluded ''
check "it fails on combinations that ubertest left out" refuses '1 not run' \
	judge fi_ubertest 'Pass [3/4]' 'ENODATA: 1'
last_line='' check "it fails on a run that broke off" refuses 'did not finish' judge fi_rdm Pass ''
check "it names a folder without fabtests" refuses 'no runfabtests.sh' \
	"$ONLOAD_SOURCE/fabtests-config/run" . shm

fabtests_over shm udp

#!/bin/bash
# A benchmark: the same cable is pulled for 20 s under onload, verbs;ofi_rxm and UCX. Each guest has
# two Soft-RoCE devices. Run it alone, with --verbose.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
# shellcheck source=tests/lib/cables.sh
. "$ONLOAD_SOURCE/tests/lib/cables.sh"
# shellcheck source=tests/lib/guests.sh
. "$ONLOAD_SOURCE/tests/lib/guests.sh"

pull() {
	ip link set rnet1 down && sleep 20 && ip link set rnet1 up
}

# run NAME OPTION...: it passes if the job got under way, whatever came of it.
run() {
	local status=0
	ONLOAD_JOB_SECONDS=${WATCHDOG:-100} heartbeat_through pull across_guests mpich "${@:2}" \
		"$(mpi_program mpich heartbeat)" 30 >/dev/null || status=$?
	check "$1 runs" grep -qa rounds job.log
	echo "# $1 ended with status $status"
	cut -c1-160 job.log | head -n 50 | sed 's/^/# /'
	sleep 3
}

add_two_devices || exit
run onload
ONLOAD_PLAIN=1 run 'verbs;ofi_rxm' -genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER 'verbs;ofi_rxm' \
	-genv FI_VERBS_IFACE rnet1 -genv FI_UNIVERSE_SIZE 16
ONLOAD_PLAIN=1 run UCX -genv MPIR_CVAR_CH4_NETMOD ucx -genv UCX_NET_DEVICES rxe1:1,rxe2:1 \
	-genv UCX_TLS rc_verbs,ud_verbs,self
remove_two_devices

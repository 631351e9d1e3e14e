# shellcheck shell=bash
# Pulling cables under an MPI job. A suite defines `pull CABLE` and `plug CABLE`, and lists its cables.

cables=()
# Seconds for which one cable stays out, and all of them.
cable_seconds=${ONLOAD_LONG:+6} outage_seconds=${ONLOAD_LONG:+60}
: "${cable_seconds:=1.3}" "${outage_seconds:=2}"

# Each is pulled just as the one before is back, so the job is always on the move.
pull_in_turn() {
	local cable
	for cable in "${cables[@]}"; do
		pull "$cable" && sleep "$cable_seconds" && plug "$cable" || return
	done
}

pull_together() {
	local cable
	for cable in "${cables[@]}"; do
		pull "$cable" || return
	done
	sleep "$outage_seconds"
	for cable in "${cables[@]}"; do
		plug "$cable" || return
	done
}

pull_all() {
	pull_in_turn && pull_together
}

# Whether a process of this suite has sent anything to another host.
is_under_way() {
	onload-top --json | grep -qE '"(rc|ud|udp|tcp)": *\{'
}

# outlives FAULTS COMMAND...: runs the command FAULTS once the job is under way. The job must still
# be running afterwards, must succeed, and must have changed its path. The file `pulling` exists until
# the faults are over, and the output is left in job.log.
outlives() {
	local job status=0
	touch pulling
	MPI_TEST_WHILE=$PWD/pulling "${@:2}" >job.log 2>&1 &
	job=$!
	while kill -0 "$job" 2>/dev/null && ! is_under_way; do
		sleep 0.1
	done
	"$1" || status=1
	# On a slow machine all the faults can fall into a phase in which the job only computes.
	for _ in 1 2 3; do
		grep -qa '^onload: traffic ' job.log || "$1" || status=1
	done
	kill -0 "$job" 2>/dev/null || { echo "the job ended before the faults did" && status=1; }
	rm pulling
	wait "$job" || status=1
	grep -av 'verified in' job.log
	((status == 0)) && contains '^onload: traffic .*has moved' "$(<job.log)" &&
		contains ' fail_overs=[1-9]' "$(<job.log)"
}

# across_hosts MPI ARGUMENT...: a rank on each host of make_named_hosts, with default settings.
across_hosts() {
	ONLOAD_HOSTS=left:1,right:1 ONLOAD_JOB_SECONDS=600 mpi_run "$1" 2 "${@:2}"
}

# test_outlives FAULTS MPI
test_outlives() {
	outlives "$1" across_hosts "$2" "$(mpi_program "$2" mpi-test)" --largest 2200000
}

# hpcc_outlives FAULTS ORDER
hpcc_outlives() {
	hpcc_input "$2" 2 && outlives "$1" across_hosts openmpi4 hpcc && hpcc_passed 2
}

# striped FILE: each of two processes has moved pieces over two rails.
striped() {
	(($(grep -ac ' rail=.* striped_bytes=[1-9]' "$1") >= 4))
}

# heartbeat_through FAULTS COMMAND...: runs FAULTS once the heartbeat example has reported. The
# status is the job's, and the output is left in job.log.
heartbeat_through() {
	local job faults
	read -ra faults <<<"$1"
	"${@:2}" >job.log 2>&1 &
	job=$!
	while kill -0 "$job" 2>/dev/null && ! grep -qa rounds job.log; do
		sleep 0.1
	done
	"${faults[@]}"
	wait "$job" || { cat job.log && return 1; }
}

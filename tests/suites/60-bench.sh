#!/bin/bash
# onload-bench's reports and refusals. The runs are far too short to say anything about speed.
# shellcheck disable=SC2016 # jq expands those variables.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# The newer library also starts several times faster.
export LD_LIBRARY_PATH=$ONLOAD_LIBFABRIC2
brief=(--rounds 1 --iterations 3 --time 1ms)

# holds FILTER FILE
holds() {
	jq -e "$1" "$2" >/dev/null && return
	cat "$2"
	echo "expected: $1"
	return 1
}

every_measure_runs() {
	local names
	onload-bench -m all -s 64K -n 20 "${brief[@]}" --json onload >all.json || return
	names=$(onload-bench --list | awk 'NR > 1 { print $2 }' | jq -Rn '[inputs] | sort')
	holds "[.results[].measure] | unique == $names" all.json &&
		holds '[.results[].contestants[] | .status == "ok" and .median >= 0] | all' all.json
}

connected_endpoints_run() {
	onload-bench -m latency,rate,peers,threads -n 5 "${brief[@]}" --json onload:endpoint=msg >msg.json &&
		holds '[.results[] | .contestants[0].status == if .measure == "threads" then "unsupported" else "ok" end] | all' msg.json
}

every_mpi_measure_runs() {
	local names job='mpiexec.openmpi --oversubscribe -n 2'
	LD_LIBRARY_PATH='' unprivileged onload-bench --mpi -m all -s 64K --rounds 1 --time 1ms --json "label=onload onload-run --collectives $job" >mpi.json ||
		return
	names=$(onload-bench --mpi --list | awk 'NR > 1 { print $2 }' | jq -Rn '[inputs] | sort')
	holds "[.results[].measure] | unique == $names" mpi.json &&
		holds '[.results[] | .contestants[0].status == "ok" and (.distance | IN("near", "far", "moved"))] | all' mpi.json
}

# The launcher only prints what a job would: a figure, and the time of a cache line before and after it.
moved_figures_are_a_last_resort() {
	# shellcheck disable=SC2016 # The launcher expands it.
	printf 'echo "onload-bench-figure 0 5 50 200"; echo "onload-bench-figure 1 7 50 $([ -e seen ] && echo 50 || echo 200)"; touch seen\n' >launcher
	onload-bench --mpi -m latency -s 8,16 --rounds 2 --json 'sh launcher' >moved.json &&
		holds '[.results[] | [.distance, .contestants[0].status]] == [["moved", "ok"], ["near", "ok"]]' moved.json
}

statistics_follow_samples() {
	onload-bench -m latency,rate -r 3 -i 3 --json tcp tcp:label=b tcp:label=c >three.json &&
		holds 'def near($a; $b): ($a - $b | fabs) <= 1e-3 * $b;
			.format == 1 and (.results | length) == 2 and ([.results[] |
			(.contestants[] | (.samples | sort) == [.min, .median, .max]),
			((.contestants[1:] | map(.median)) as $others |
			 near(.ratio; .contestants[0].median /
				(if .better == "lower" then $others | min else $others | max end)))] | all)' three.json
}

table_and_plots() {
	local table
	table=$(onload-bench -m bandwidth -s 1K..4K "${brief[@]}" --progress --svg plots \
		tcp 'tcp:label=<b>&' nonesuch 2>progress) &&
		contains '^bandwidth +2 KiB +rate, GB/s +tcp +[0-9.e-]+ +0% +[0-9.e-]+x <b>&$' "$table" &&
		contains 'nonesuch +unsupported: fi_getinfo' "$table" &&
		contains '67% bandwidth 4 KiB, round 1' "$(<progress)" &&
		prints '^<b>&$' xmllint --xpath 'string(//*[starts-with(., "<b>")])' plots/bandwidth-rate.svg &&
		prints '^9$' xmllint --xpath 'count(//*[local-name() = "circle"])' plots/bandwidth-rate.svg
}

# signal_rank SIGNAL OPTION...: signals a rank of an endless run, and prints the report.
signal_rank() {
	local bench rank
	onload-bench -m latency -r 1 -i 4000000000 "${@:2}" tcp &
	bench=$!
	until rank=$(pgrep -n -P "$bench"); do kill -0 "$bench" && sleep 0.01 || return; done
	kill "-$1" "$rank"
	wait "$bench"
	! kill -0 "$rank" 2>/dev/null
}

finds_damage() {
	gcc -shared -fPIC -D_GNU_SOURCE "$ONLOAD_SOURCE/tests/bench/damage.c" -o damage.so &&
		LD_PRELOAD=$PWD/damage.so refuses 'failed: wrong data' \
			onload-bench -m bandwidth -s 64K "${brief[@]}" tcp
}

two_hosts() {
	local second
	make_hosts 1500 || return
	ip netns exec right onload-bench --listen 10.77.0.2:7471 tcp:node=10.77.0.2 &
	second=$!
	refuses 'same contestants' ip netns exec left onload-bench --connect 10.77.0.2:7471 shm &&
		ip netns exec left onload-bench --connect 10.77.0.2:7471 -m latency,get,crowd -s 8 \
			"${brief[@]}" --json tcp:node=10.77.0.1 >two.json &&
		wait "$second" &&
		holds '.hosts == 2 and [.results[].contestants[0] | .status] ==
			["ok", "ok", "unsupported", "unsupported"]' two.json && return
	kill "$second"
	return 1
}

check "every measure runs on onload" every_measure_runs
check "medians and ratios follow from the samples" statistics_follow_samples
check "the table, the progress line and the plots" table_and_plots
check "the system's libfabric serves too" prints '^latency .*%$' \
	env -u LD_LIBRARY_PATH onload-bench -m latency "${brief[@]}" tcp:domain=lo
check "settings reach the ranks, and a contestant that needs its target is reported" refuses 'stalled: waits for the target' \
	onload-bench -m fetch-add-away "${brief[@]}" onload:FI_ONLOAD_PROGRESS=caller
check "a crash is reported" prints 'failed: rank . died: Killed' signal_rank KILL
check "a hang is reported, and its processes end" prints 'hung: silent' signal_rank STOP -t 1ms --timeout 4
check "damaged data is reported" finds_damage
check "two hosts" two_hosts
check "connected endpoints run what needs no address" connected_endpoints_run
check "every measure of an MPI runs, and has its distance" every_mpi_measure_runs
check "a figure during which the cores moved is shown if there is no other" moved_figures_are_a_last_resort

while IFS='|' read -r pattern arguments; do
	# shellcheck disable=SC2086 # The arguments are words.
	check "refuses: onload-bench $arguments" refuses "$pattern" onload-bench $arguments
done <<-'CASES'
	at least one contestant|
	unknown measure 'speed'|-m latency,speed tcp
	--sizes takes|-s 0 tcp
	--sizes takes|-s 4K..1K tcp
	--sizes takes|-s 2G tcp
	at most 64 values|-s 1..1G,1..1G,1..1G tcp
	--entries takes|-n 1,,2 tcp
	--rounds takes|-r 0 tcp
	--window takes|-w 5000 tcp
	--time takes|-t soon tcp
	--cpus takes|-c 3-1 tcp
	may not use|-c 1023 tcp
	unknown hint 'progress=fast'|tcp:progress=fast
	is not PROVIDER|tcp:fast
	for the whole run|tcp:LD_LIBRARY_PATH=/lib
	unrecognized option|--fast tcp
	not HOST:PORT|--connect 127.0.0.1 tcp
	cannot reach 127.0.0.1:9: Connection refused|--connect 127.0.0.1:9 --timeout 1ms tcp
	exclude each other|--listen 127.0.0.1:9 --connect 127.0.0.1:9 tcp
	cannot write in|--svg /dev/null/plots tcp
CASES

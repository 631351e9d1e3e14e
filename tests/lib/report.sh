# shellcheck shell=bash
# Reads the lines that the provider prints at exit under FI_ONLOAD_REPORT=1.

# report_values FILE LINK FIELD: that field of each process that used the link, one a line.
report_values() {
	grep -oP "onload: rank=\S+ pid=\d+ link=$2\b.*? $3=\K\d+" "$1"
}

# report_total FILE LINK FIELD
report_total() {
	report_values "$@" | awk '{sum += $1} END {printf "%.0f\n", sum}'
}

# used_links FILE PROCESSES LINK...: so many processes sent and received messages over each of the
# links, and no other link carried any.
used_links() {
	local file=$1 processes=$2 link field users
	shift 2
	for link in shm rc ud udp "$@"; do
		for field in tx_messages rx_messages; do
			users=$(report_values "$file" "$link" "$field" | grep -cv '^0$')
			if [[ " $* " == *" $link "* ]]; then
				((users == processes)) && continue
			else
				((users == 0)) && continue
			fi
			echo "expected $processes processes on: $*; but $users have $field on $link"
			return 1
		done
	done
}

# ran_collectives FILE PROCESSES: in so many processes the provider ran all that the MPI gave it.
ran_collectives() {
	local given run
	given=$(grep -aoP 'pid=\d+ mpi_collectives_run=\K[1-9]\d*' "$1" | sort -n)
	run=$(grep -aoP 'pid=\d+ collectives=\K\d+(?= failed=0)' "$1" | sort -n)
	[[ $given == "$run" && $(grep -c . <<<"$given") == "$2" ]]
}

#!/bin/bash
# costs.sh BUILD: what each assembly costs, as a Markdown table. Instructions are callgrind's, to
# send and to receive one packet, beyond those of the bare link and of reading the clock.
set -euo pipefail
program=${1:?usage: costs.sh BUILD-FOLDER, after make check TESTS=}/tests/stage/cost
rounds=100000

# per_packet PIPELINE LINK
per_packet() {
	local total
	total=$(valgrind --tool=callgrind --toggle-collect='exchange*' --callgrind-out-file=/dev/null \
		"$program" "$1" "$2" "$rounds" 2>&1 | grep -oP 'Collected : \K\d+')
	echo $(((total + rounds) / (2 * rounds)))
}

bare=$(per_packet datagram udp-1500)
echo "| Pipeline | Link | Instructions | Header bytes | Bytes a peer |"
echo "|---|---|---|---|---|"
for row in ordered:rc {datagram,at-least-once,exactly-once,ordered}:udp-{9000,1500} \
	ordered,checksum:udp-1500; do
	pipeline=${row%:*} link=${row#*:}
	sizes=$("$program" "$pipeline" "$link" 1)
	total=$(per_packet "$pipeline" "$link")
	echo "| $pipeline | $link | $((total - bare)) | ${sizes/ / | } |"
done

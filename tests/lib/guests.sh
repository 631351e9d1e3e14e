# shellcheck shell=bash
# For a suite in the first of two guests: two further cables, each with a Soft-RoCE device.

# in_both COMMAND: a shell command, in which $guest is 1 or 2.
in_both() {
	guest=1 bash -ec "$1" && on-peer guest2 "PATH=\$PATH:/sbin; guest=2; set -e; $1"
}

# add_device NUMBER: prints the commands for rxeNUMBER on rnetNUMBER, as 10.NUMBER.0.GUEST.
add_device() {
	echo "ip link set eth$1 name rnet$1; ip address add 10.$1.0.\$guest/24 dev rnet$1
		ip link set rnet$1 mtu 9000 up; rdma link add rxe$1 type rxe netdev rnet$1"
}

# They take the place of rxe0. The guests' remote shell keeps its own cable.
add_two_devices() {
	in_both "rdma link delete rxe0; $(add_device 1); $(add_device 2); chmod 666 /dev/infiniband/*"
}

remove_two_devices() {
	# shellcheck disable=SC2016 # The inner shells expand it.
	in_both 'for n in 1 2; do rdma link delete rxe$n; ip address flush rnet$n
		ip link set rnet$n down; ip link set rnet$n name eth$n; done
		rdma link add rxe0 type rxe netdev rnet'
}

# delete_device NUMBER: unplugs its network card here, which takes the Soft-RoCE device with it. The
# kernel finishes that only when the last process has closed the device.
delete_device() {
	basename "$(readlink "/sys/class/net/rnet$1/device")" >card
	cat card >/sys/bus/virtio/drivers/virtio_net/unbind &
}

# restore_device NUMBER: the card's name is in a file, since a check runs in a shell of its own.
restore_device() {
	while [[ -e /sys/bus/virtio/drivers/virtio_net/$(<card) ]]; do
		sleep 0.1
	done
	cat card >/sys/bus/virtio/drivers/virtio_net/bind &&
		guest=1 bash -ec "$(add_device "$1" | sed "s/eth$1/eth0/")"
}

# across_guests MPI ARGUMENT...: a rank in each, as root. ONLOAD_PLAIN=1 leaves onload-run out.
across_guests() {
	local shell=$ONLOAD_SOURCE/tests/lib/bin/on-peer through=(onload-run --report)
	[[ -z ${ONLOAD_PLAIN:-} ]] || through=()
	local options=(-launcher rsh -launcher-exec "$shell" -hosts 'guest1,guest2' -iface rnet -wdir /)
	[[ $1 != openmpi* ]] || options=(--allow-run-as-root --mca plm_rsh_agent "$shell" --host 'guest1,guest2'
		--mca oob_tcp_if_include rnet --bind-to none)
	timeout -k 5 "${ONLOAD_JOB_SECONDS:-3000}" "${through[@]}" "$(mpi_tool "$1" mpiexec)" "${options[@]}" -n 2 "${@:2}"
}

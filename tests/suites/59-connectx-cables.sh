#!/bin/bash
# MPI jobs between two hosts with two software ConnectX each, whose cables and adapters fail.
# shellcheck source=tests/lib/connectx.sh
. "$ONLOAD_SOURCE/tests/lib/connectx.sh"
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
# shellcheck source=tests/lib/cables.sh
. "$ONLOAD_SOURCE/tests/lib/cables.sh"

# The first port reports its cut, and the second does not.
cables=(mlx5_0 mlx5_1 wire)
pull() {
	case $1 in
	mlx5_0) connectx set left/mlx5_0 down ;;
	mlx5_1) connectx set left/mlx5_1 loss_out=100 loss_in=100 ;;
	wire) ip -n left link set wire down ;;
	esac
}
plug() {
	case $1 in
	mlx5_0) connectx set left/mlx5_0 up ;;
	mlx5_1) connectx set left/mlx5_1 loss_out=0 loss_in=0 ;;
	wire) ip -n left link set wire up ;;
	esac
}

# said COUNT PATTERN: waits until the job has printed so many such lines.
said() {
	timeout 60 sh -c "until [ \$(grep -ac '$2' job.log) -ge $1 ]; do sleep 0.1; done" && return
	echo "expected $1 of: $2"
	return 1
}

# The job is then on IP. It returns when an adapter is put back, and follows that to a new LID.
lose_the_adapters() {
	connectx set left/mlx5_0 fatal && said 1 'from rc on mlx5_0:1 to rc on mlx5_1:1' &&
		connectx remove left/mlx5_1 && said 2 'to udp' &&
		connectx remove left/mlx5_0 && connectx add left/mlx5_0 &&
		said 2 'from udp .* works again' && connectx set left/mlx5_0 lid=77 &&
		connectx set right/mlx5_0 lid=78
}

move_the_gid() {
	connectx set right/mlx5_0 gids=::ffff:10.9.0.99,::ffff:10.9.0.2 && connectx set left/mlx5_0 loss_in=100 &&
		said 2 'to udp' && connectx set left/mlx5_0 loss_in=0 && said 2 'to rc .* works again'
}

make_named_hosts || exit
use_devices {left,right}/mlx5_{0,1}
check "onload-info shows both rails" prints 'mlx5_1.*rail 1' on-host left onload-info
connectx set left/mlx5_1 speed=1
check "but no slower port" lacks 'rail 1' on-host left onload-info
check "unless it is listed" prints 'mlx5_1.*rail 1' on-host left "FI_ONLOAD_DEVICE='mlx5_1:1, mlx5_0'" onload-info
use_devices {left,right}/mlx5_{0,1}
mpi_check mpich "the test program outlives its cables" test_outlives pull_all mpich
mpi_check mpich "and its long transfers were striped" striped job.log
ONLOAD_RUN_OPTIONS=--collectives FI_ONLOAD_DIRECT=no mpi_check openmpi5 "and its adapters, with --collectives" test_outlives lose_the_adapters openmpi5
use_devices 'left/mlx5_0 roce gids=::ffff:10.9.0.1' 'right/mlx5_0 roce gids=::ffff:10.9.0.2'
mpi_check mpich "and a GID that moves, and loss one way" test_outlives move_the_gid mpich
# The limit makes hpcc last, however fast the machine is.
rate=${ONLOAD_LONG:+50}
use_devices {left,right}/mlx5_{0,1}" rate=${rate:-400}"
check "hpcc outlives its cables" hpcc_outlives pull_all 400

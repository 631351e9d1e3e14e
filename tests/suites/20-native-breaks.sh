#!/bin/bash
# Sessions whose paths break, in a simulation.
if [[ -n ${ONLOAD_LONG:-} ]]; then
	export ONLOAD_SEEDS=100000
elif [[ -n ${ONLOAD_SANITIZER:-} ]]; then
	# It has one thread.
	[[ $ONLOAD_SANITIZER == thread ]] && export ONLOAD_SEED=1 || export ONLOAD_SEEDS=200
fi
unprivileged "$ONLOAD_BUILD/tests/sim/breaks"

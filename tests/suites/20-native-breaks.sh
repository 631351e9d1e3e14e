#!/bin/bash
# Sessions whose paths break, in a simulation.
if [[ -n ${ONLOAD_LONG:-} ]]; then
	export ONLOAD_SEEDS=100000
elif [[ -n ${ONLOAD_SANITIZER:-} ]]; then
	# With a first seed, only random jobs run. ThreadSanitizer has little to see in one thread.
	export ONLOAD_SEED=0 ONLOAD_SEEDS=300
	[[ $ONLOAD_SANITIZER != thread ]] || ONLOAD_SEEDS=1
fi
unprivileged "$ONLOAD_BUILD/tests/sim/breaks"

#!/bin/bash
# The verbs links against a mocked adapter, and the registration cache.
status=0
for program in sender cache; do
	unprivileged "$ONLOAD_BUILD/tests/verbs/$program" || status=1
done
exit $status

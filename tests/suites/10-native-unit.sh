#!/bin/bash
# The provider's parts, each by itself.
for program in parts match engine cells cma schedules; do
	unprivileged "$ONLOAD_BUILD/tests/unit/$program" || exit
done

#!/bin/bash
# The provider's parts, each by itself.
for program in parts match engine cells cross; do
	unprivileged "$ONLOAD_BUILD/tests/unit/$program" || exit
done

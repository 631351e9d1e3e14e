#!/bin/bash
# The API suite over the verbs links.
# shellcheck source=tests/lib/api.sh
. "$ONLOAD_SOURCE/tests/lib/api.sh"

# The first contact of 64 endpoints is slow under emulation.
quick=(-q)
[[ -z ${ONLOAD_LONG:-} ]] || quick=()
api_over rc "${quick[@]}"
api_over ud "${quick[@]}"
fabtests_over rc ud

#!/bin/bash
# The API suite over the verbs links. Without ONLOAD_LONG, ud is left to the software ConnectX.
# shellcheck source=tests/lib/api.sh
. "$ONLOAD_SOURCE/tests/lib/api.sh"

# The first contact of 64 endpoints, and 4 GiB over rc, are slow under emulation.
quick=(-q) progress=onload
[[ -z ${ONLOAD_LONG:-} ]] || quick=(-w 900) progress=''
api_over rc "${quick[@]}"
[[ -z ${ONLOAD_LONG:-} ]] || api_over ud "${quick[@]}"
fabtests_over rc ud

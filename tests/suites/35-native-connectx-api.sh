#!/bin/bash
# The API suite on the software ConnectX: both data paths, and both kinds of addressing.
# shellcheck source=tests/lib/connectx.sh
. "$ONLOAD_SOURCE/tests/lib/connectx.sh"
# shellcheck source=tests/lib/api.sh
. "$ONLOAD_SOURCE/tests/lib/api.sh"

# Some tests have more endpoints than the usual memlock limit allows, and it cannot always be raised.
use_devices 'mlx5_0 any_memlock'
[[ -z ${ONLOAD_SANITIZER:-} ]] || progress=onload
api_over rc -q
[[ -z ${ONLOAD_SANITIZER:-} ]] || exit 0
fabtests_over rc ud
[[ ${ONLOAD_LONG:-} ]] || progress=onload
FI_ONLOAD_DIRECT=no api_over rc -q
use_devices 'mlx5_0 roce mtu=2048 any_memlock'
api_over ud -q
if [[ ${ONLOAD_LONG:-} ]]; then
	api_over rc
	FI_ONLOAD_DIRECT=no api_over ud
fi

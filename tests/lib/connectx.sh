# shellcheck shell=bash
# A suite that sources this first runs on the software ConnectX, with one InfiniBand device.
[[ -S /dev/connectx/socket ]] || exec "$ONLOAD_SOURCE/tests/connectx/run" bash "$0"

# use_devices 'NAME SETTING...'...: replaces all devices.
use_devices() {
	local device
	connectx clear
	for device; do
		connectx add "$device"
	done
}

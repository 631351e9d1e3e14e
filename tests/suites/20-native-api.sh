#!/bin/bash
# The API suite over the links that need no RDMA device.
# shellcheck source=tests/lib/api.sh
. "$ONLOAD_SOURCE/tests/lib/api.sh"

for link in shm udp tcp; do
	api_over "$link" ${ONLOAD_SANITIZER:+-q}
	if [[ ${ONLOAD_SANITIZER:-} || (-z ${ONLOAD_LONG:-} && $link != shm) ]]; then
		continue
	elif [[ $ONLOAD_LIBFABRIC2 ]]; then
		LD_LIBRARY_PATH=$ONLOAD_LIBFABRIC2 api_over "$link" -q
	else
		skip "the API over $link under libfabric 2" "it needs micromamba"
	fi
done

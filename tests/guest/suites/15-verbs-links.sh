#!/bin/bash
# The rc and ud links and the registration cache on a device, below the protocols.
exec unprivileged "$ONLOAD_BUILD/tests/verbs/links"

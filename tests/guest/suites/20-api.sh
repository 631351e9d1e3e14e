#!/bin/bash
# The API suite over the verbs links.
# shellcheck source=tests/lib/api.sh
. "$ONLOAD_SOURCE/tests/lib/api.sh"

api_over rc
api_over ud
fabtests_over rc ud

#!/bin/bash
# Counts the instructions of an 8-byte operation over rc, on the real mlx5 driver.
# shellcheck source=tests/lib/connectx.sh
. "$ONLOAD_SOURCE/tests/lib/connectx.sh"
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
count=3200

# profile OPERATION AT-A-TIME
profile() {
	rm -f profile profile.1
	FI_ONLOAD_LINKS=rc FI_ONLOAD_PROGRESS=caller FI_ONLOAD_PIN_CACHE=0 \
		valgrind -q --tool=callgrind --dump-before=measure \
		--callgrind-out-file=profile "$ONLOAD_BUILD/tests/verbs/instructions" "$1" $count "$2" &&
		callgrind_annotate --auto=no --threshold=100 profile >own &&
		callgrind_annotate --auto=no --threshold=100 --inclusive=yes profile >inclusive
}

# total FILE PATTERN: of the lines for FILE:FUNCTION that match.
total() {
	grep -E "$2" "$1" | tr -d , | awk '{ sum += $1 } END { print sum + 0 }'
}

# at_most LIMIT FUNCTIONS: what the program's functions of that name call, for each operation.
at_most() {
	local each=$(($(total inclusive "instructions.c:${2}[^ ]* \[") - $(total own ":$2")))
	each=$(((each + count / 2) / count))
	echo "# $each instructions" >counts
	((each > 50 && each <= $1))
}

# guard NAME LIMIT FUNCTIONS
guard() {
	check "$1 takes at most $2 instructions" at_most "${@:2}"
	cat counts
}

profile message 16
# Without replay an inject takes 200, and replay may add 25 to it and its receive together.
guard "an inject" 220 origin_inject
guard "an inject with the polls that follow it" 230 origin_
guard "a receive among 16, posted and completed," 400 target_
profile message 1
guard "a lone receive" 560 target_
profile put 1
guard "a put, posted and completed," 830 origin_
profile get 1
guard "a get, posted and completed," 780 origin_
FI_ONLOAD_DIRECT=no profile message 16
guard "an inject on the generic path" 600 origin_inject
guard "a receive among 16 on the generic path" 750 target_

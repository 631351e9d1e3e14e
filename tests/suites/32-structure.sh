#!/bin/bash
# The rules of the source's structure that a program can check.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# calls FOLDER: a line "caller callee" for each pair of object files under it.
calls() {
	find "$ONLOAD_BUILD/$1" -name '*.o' -print0 | xargs -0 nm -A | awk '
		{ file = $1; sub(/:.*/, "", file) }
		$(NF - 1) ~ /^[TDRB]$/ { home[$NF] = file }
		$(NF - 1) == "U" { user[++count] = file; symbol[count] = $NF }
		END { for (i = 1; i <= count; i++) if (symbol[i] in home) print user[i], home[symbol[i]] }'
}

has_no_cycle() {
	calls "$1" | tsort | grep -c .
}

tags_defined_twice() {
	grep -rhoE '^(struct|union|enum) ol_\w+ \{' "$ONLOAD_SOURCE/prov" | sort | uniq -d
}

for folder in prov/proto lib util/onload-bench; do
	check "no files of $folder call each other in a cycle" has_no_cycle "$folder"
done
check "no tag is defined twice" lacks . tags_defined_twice
check "the protocols name no link" refuses '^$' grep -rE 'OL_LINK_(SHM|RC|UD|UDP)\b' "$ONLOAD_SOURCE/prov/proto"

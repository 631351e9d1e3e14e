# shellcheck shell=bash
# Runs liblwrdma's examples and its test program. Source it after tests/lib/suite.sh.

examples=$ONLOAD_BUILD/examples/lwrdma

# serve PORT COMMAND...: starts a server, as $server, and waits until it listens.
serve() {
	local listening
	unprivileged "${@:2}" >"server.$1" 2>&1 &
	server=$!
	printf -v listening ':%04X 0+:0000 0A' "$1"
	until [[ $(</proc/net/tcp)$(</proc/net/tcp6) =~ $listening ]]; do
		kill -0 "$server" 2>/dev/null || { cat "server.$1" && return 1; }
		sleep 0.05
	done
}

# board HOST PORT LINK
board() {
	local -x FI_ONLOAD_REPORT=1
	serve "$2" "$examples/server" "$1" "$2" || return
	until grep -q 'The board is up' "server.$2"; do kill -0 "$server" && sleep 0.05 || return; done
	unprivileged "$examples/client" "$1" "$2" 'Hello back' >"client.$2" 2>&1 || kill "$server"
	wait "$server"
	contains '^The board said: Hello from the server$' "$(<"client.$2")" &&
		contains '^The board now says: Hello back$' "$(<"server.$2")" &&
		contains "link=$3 tx_messages=[1-9]" "$(<"client.$2")"
}

# file_copy HOST PORT BYTES
file_copy() {
	local output
	head -c "$3" /dev/urandom >"original.$2"
	serve "$2" "$examples/copy" serve "$1" "$2" "original.$2" || return
	output=$(unprivileged "$examples/copy" fetch "$1" "$2" "copy.$2" 2>&1) || kill "$server"
	wait "$server"
	contains '\[#{30}\] 100%' "$output" && cmp "original.$2" "copy.$2" &&
		contains "^fetched $(sed -n 's/^sent //p' "server.$2")\$" "$output"
}

# key_value_store HOST PORT
key_value_store() {
	local output
	serve "$2" "$examples/store" serve "$1" "$2" || return
	output=$(unprivileged "$examples/store" ask "$1" "$2" a=1 b=2 a=3=4 a b c 2>&1)
	kill "$server"
	contains '^3=4$' "$output" && contains '^2$' "$output" && contains "no key 'c'" "$output"
}

# check_examples HOST LINK FIRST-PORT
check_examples() {
	local -x FI_ONLOAD_LINKS=$2
	check "$2: the client and the server" board "$1" "$3" "$2"
	check "$2: the file copy" file_copy "$1" $(($3 + 1)) 1100000
	check "$2: the key-value store" key_value_store "$1" $(($3 + 2))
}

# test_library HOST LINK
test_library() {
	local log=library.$2 status=0
	FI_ONLOAD_LINKS=$2 unprivileged "$ONLOAD_BUILD/tests/lwrdma/lwrdma" "$1" >"$log" 2>&1 || status=$?
	sed -E "s/^((not )?ok) [0-9]+ - /\1 - $2: /" "$log"
	((status == 0)) || fail "$2: the library's tests ended with status $status"
}

#!/bin/bash
# The plugin as it is installed, in correct programs that run under valgrind or ThreadSanitizer.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# Large messages that the sender writes into fresh memory, and a frame of each kind.
under_valgrind() {
	FI_ONLOAD_LINKS=$1 unprivileged valgrind -q --error-exitcode=9 --exit-on-first-error=yes \
		"$ONLOAD_BUILD/tests/api/api-test" 'stream/*fresh*' rma/each_size
}

build_with_thread_sanitizer() {
	# shellcheck disable=SC2046 # The flags are words.
	gcc -fsanitize=thread -O1 -g -D_GNU_SOURCE -I"$ONLOAD_SOURCE" -I"$ONLOAD_SOURCE/include" -o tsan-test \
		"$ONLOAD_SOURCE"/tests/api/{support/*,background,counter,threads}.c \
		$(pkg-config --cflags --libs libfabric cmocka)
}

under_thread_sanitizer() {
	FI_ONLOAD_LINKS=$1 TSAN_OPTIONS=halt_on_error=1 unprivileged setarch -R ./tsan-test -q
}

check "a program is built with ThreadSanitizer" build_with_thread_sanitizer
for link in shm udp; do
	check "valgrind reports nothing over $link" under_valgrind $link
	check "ThreadSanitizer reports nothing over $link" under_thread_sanitizer $link
done

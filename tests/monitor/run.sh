# shellcheck shell=bash
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# build_traffic MPI...: builds traffic.c, and tells the tests which of those MPIs are installed.
build_traffic() {
	local mpi
	for mpi; do
		[[ -x $(mpi_tool "$mpi" mpiexec) ]] || continue
		mpi_compile "$mpi" "traffic-$mpi" "$ONLOAD_SOURCE/tests/monitor/traffic.c" || exit
		export "MPIEXEC_$mpi=$(mpi_tool "$mpi" mpiexec)"
	done
}

# build_preload NAME OPTION...: builds NAME.c as NAME.so, in the suite's folder.
build_preload() {
	gcc -D_GNU_SOURCE -shared -fPIC -Wall -Werror -o "$1.so" "$ONLOAD_SOURCE/tests/monitor/$1.c" "${@:2}" || exit
}

# run_tests MODULE...: with Debian's Python, which has Selenium.
run_tests() {
	/usr/bin/python3 -B "$ONLOAD_SOURCE/tests/monitor/support.py" "$@"
}

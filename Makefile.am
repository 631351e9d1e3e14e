# One Makefile for the whole tree; each folder adds to these lists in its own build.am.
ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include -I$(top_srcdir)/prov -I$(top_srcdir) \
	$(FABRIC_CFLAGS) $(VERBS_CFLAGS) $(SODIUM_CFLAGS) $(DEBUG_CPPFLAGS) $(VALGRIND_CPPFLAGS)
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wno-unused-parameter -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes $(WERROR)

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
include_HEADERS =
TESTS =
dist_man_MANS = docs/fi_onload.7
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = LICENSE
dist_doc_DATA = CHANGELOG.md README.md

include docs/build.am
include prov/build.am
include lib/build.am
include mpi/bench/build.am
include mpi/collectives/build.am
include mpi/openmpi/build.am
include mpi/probe/build.am
include mpi/profile/build.am
include util/onload-bench/build.am
include util/onload-info/build.am
include util/onload-monitor/build.am
include util/onload-run/build.am
include util/onload-top/build.am
include examples/build.am
include packaging/build.am
include tests/build.am

AC_PREREQ([2.69])
AC_INIT([onload], [0.2.0])
AC_CONFIG_SRCDIR([prov/link/link.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.13 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_AWK
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

# What the provider needs.
PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17])
PKG_CHECK_MODULES([VERBS], [libibverbs])
saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $VERBS_CFLAGS"
AC_CHECK_DECL([ibv_is_fork_initialized], [],
	[AC_MSG_ERROR([libibverbs is too old: onload needs rdma-core 35 or later])],
	[#include <infiniband/verbs.h>])
CPPFLAGS=$saved_CPPFLAGS
PKG_CHECK_MODULES([SODIUM], [libsodium >= 1.0.16])
AC_CHECK_HEADER([uthash.h], [], [AC_MSG_ERROR([uthash.h is missing: install uthash-dev or uthash-devel])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])
AC_ARG_ENABLE([debug], [AS_HELP_STRING([--enable-debug], [check the provider's assertions])],
	[], [enable_debug=no])
AS_IF([test "$enable_debug" = yes], [AC_SUBST([DEBUG_CPPFLAGS], [-DOL_DEBUG=1])])

dnl ONLOAD_OPTIONAL(SWITCH, NAME, MODULES, WHAT): adds --with-SWITCH, and sets NAME_CFLAGS, NAME_LIBS
dnl and the conditional WITH_NAME. With neither form of the switch, WHAT is built if it can be.
AC_DEFUN([ONLOAD_OPTIONAL], [
	AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1], [build $4 (needs $3); default: if possible])],
		[], [with_$1=check])
	AS_CASE([$with_$1],
		[no], [outcome="no (--without-$1)"],
		[yes | check], [PKG_CHECK_MODULES([$2], [$3], [outcome=yes], [
			AS_IF([test "$with_$1" = yes], [AC_MSG_ERROR([--with-$1 needs $3: $$2_PKG_ERRORS])])
			outcome="no (needs $3)"])],
		[AC_MSG_ERROR([--with-$1 takes no value; PKG_CONFIG_PATH says where libraries are])])
	AM_CONDITIONAL([WITH_$2], [test "$outcome" = yes])
	summary="$summary
$(printf '  %-22s %s' '$4' "$outcome")"])

ONLOAD_OPTIONAL([run], [RUN], [hwloc >= 2], [onload-run])
ONLOAD_OPTIONAL([bench], [BENCH], [jansson >= 2.11], [onload-bench])
ONLOAD_OPTIONAL([top], [TOP], [jansson >= 2.11 ncursesw], [onload-top])
ONLOAD_OPTIONAL([monitor], [MONITOR],
	[jansson >= 2.11 libmicrohttpd >= 0.9.74 libcurl sqlite3 >= 3.33 libibnetdisc libibmad libibumad],
	[onload-monitor])
ONLOAD_OPTIONAL([tests], [CMOCKA], [cmocka >= 1.1], [the tests])
AM_CONDITIONAL([WITH_JOBS], [test -z "$WITH_TOP_TRUE" || test -z "$WITH_MONITOR_TRUE"])

AC_ARG_WITH([valgrind], [AS_HELP_STRING([--with-valgrind],
	[tell valgrind what adapters write (needs its headers); default: if possible])],
	[], [with_valgrind=check])
AS_IF([test "$with_valgrind" != no], [AC_CHECK_HEADER([valgrind/memcheck.h],
	[with_valgrind=yes; AC_SUBST([VALGRIND_CPPFLAGS], [-DOL_VALGRIND])],
	[AS_IF([test "$with_valgrind" = yes], [AC_MSG_ERROR([--with-valgrind needs valgrind/memcheck.h])])
	with_valgrind="no (needs valgrind/memcheck.h)"])])

# The pml component needs the internal headers of the Open MPI that it will serve.
AC_ARG_WITH([openmpi], [AS_HELP_STRING([--with-openmpi@<:@=MPICC@:>@],
	[build the pml component for that Open MPI (4.1, or 5 from 5.0.7); default: if possible])],
	[], [with_openmpi=check])
AC_ARG_VAR([OPENMPI_SOURCE], [a configured source tree of that Open MPI, if it installed no internal headers])
AS_CASE([$with_openmpi],
	[no], [],
	[yes | check], [AC_CHECK_PROGS([OPENMPI_MPICC], [mpicc.openmpi mpicc])],
	[OPENMPI_MPICC=$with_openmpi])
pml="no (needs Open MPI's internal headers)"
AS_IF([test -n "$OPENMPI_MPICC" && folders=$("$OPENMPI_MPICC" --showme:incdirs 2>/dev/null)], [
	for folder in $folders; do
		OPENMPI_CFLAGS="$OPENMPI_CFLAGS -isystem $folder"
		test ! -d "$folder/openmpi" || OPENMPI_CFLAGS="$OPENMPI_CFLAGS -isystem $folder/openmpi"
	done
	for folder in ${OPENMPI_SOURCE:+. opal/include ompi/include orte/include}; do
		OPENMPI_CFLAGS="$OPENMPI_CFLAGS -isystem $OPENMPI_SOURCE/$folder"
	done
	for folder in $($PKG_CONFIG --variable=includedir pmix 2>/dev/null); do
		test "$folder" = /usr/include || OPENMPI_CFLAGS="$OPENMPI_CFLAGS -isystem $folder"
	done
	for folder in $("$OPENMPI_MPICC" --showme:libdirs); do
		OPENMPI_LIBS="$OPENMPI_LIBS -L$folder"
	done
	OPENMPI_LIBS="$OPENMPI_LIBS -lmpi -lopen-pal"
	dnl Open MPI's inlined lists swap 16 bytes at once.
	test "$host_cpu" != x86_64 || OPENMPI_CFLAGS="$OPENMPI_CFLAGS -mcx16"
	OPENMPI_VERSION=$("$OPENMPI_MPICC" --showme:version 2>&1 | sed -n 's/.*Open MPI \(@<:@0-9.@:>@*\).*/\1/p')
	saved_CPPFLAGS=$CPPFLAGS saved_LIBS=$LIBS
	CPPFLAGS="$CPPFLAGS -D_GNU_SOURCE $OPENMPI_CFLAGS" LIBS="$OPENMPI_LIBS $LIBS"
	AC_MSG_CHECKING([whether the pml component can be built for Open MPI $OPENMPI_VERSION])
	AC_LINK_IFELSE([AC_LANG_PROGRAM([[
#include <ompi_config.h>
#include <ompi/communicator/communicator.h>
#include <ompi/mca/pml/pml.h>
#if OPAL_CUDA_SUPPORT || OPAL_ROCM_SUPPORT || OPAL_ENABLE_HETEROGENEOUS_SUPPORT
#error it would be given buffers that it cannot read
#elif OMPI_MAJOR_VERSION == 5
void *needed = ompi_comm_get_remote_cid;
#elif OMPI_MAJOR_VERSION != 4 || OMPI_MINOR_VERSION != 1
#error another interface
#endif]], [[return !mca_pml.pml_max_tag;]])], [pml="yes, for Open MPI $OPENMPI_VERSION"])
	AC_MSG_RESULT([${pml%%[[, ]]*}])
	CPPFLAGS=$saved_CPPFLAGS LIBS=$saved_LIBS])
AS_CASE([$with_openmpi/$pml],
	[no/*], [pml="no (--without-openmpi)"],
	[check/* | */yes*], [],
	[AC_MSG_ERROR([--with-openmpi needs the internal headers of Open MPI 4.1, or 5 from 5.0.7, with no GPU support; see config.log])])
AM_CONDITIONAL([WITH_PML], [test "${pml%%,*}" = yes])
AC_SUBST([OPENMPI_CFLAGS])
AC_SUBST([OPENMPI_LIBS])
AC_SUBST([OPENMPI_VERSION])

dnl ONLOAD_SCRIPT(VARIABLE, DEFAULT, WHAT): where onload-monitor finds a library of its page.
AC_DEFUN([ONLOAD_SCRIPT], [
	AC_ARG_VAR([$1], [path of $3 for onload-monitor's page; default: $2])
	AC_DEFINE_UNQUOTED([$1], ["${$1:-$2}"], [Path of $3.])])
ONLOAD_SCRIPT([D3_JS], [/usr/share/nodejs/d3/dist/d3.min.js], [D3 5])
ONLOAD_SCRIPT([CHART_JS], [/usr/share/javascript/chart.js/chart.min.js], [Chart.js 3])

AC_REQUIRE_AUX_FILE([tap-driver.sh])
AC_CONFIG_FILES([Makefile lib/lwrdma.pc])
AC_OUTPUT

AC_MSG_NOTICE([onload $VERSION will be installed in $prefix:
  the provider           yes, with the headers of libfabric $($PKG_CONFIG --modversion libfabric)
  onload-info, liblwrdma yes$summary
  the pml component      $pml
  valgrind support       $with_valgrind
  assertions             $enable_debug])

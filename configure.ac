AC_PREREQ([2.69])
AC_INIT([onload], [0.2.0])
AC_CONFIG_SRCDIR([prov/link/link.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.13 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

# What the provider needs. The programs' dependencies, further down, are all optional.
PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17])
PKG_CHECK_MODULES([VERBS], [libibverbs])
PKG_CHECK_MODULES([SODIUM], [libsodium])
AC_CHECK_HEADER([uthash.h], [], [AC_MSG_ERROR([uthash.h is missing: install uthash-dev])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

dnl ONLOAD_OPTIONAL(NAME, MODULES, WHAT): sets NAME_CFLAGS, NAME_LIBS and the conditional HAVE_NAME.
AC_DEFUN([ONLOAD_OPTIONAL], [
	PKG_CHECK_MODULES([$1], [$2], [have_$1=yes], [AC_MSG_WARN([without $2, $3 will not be built])])
	AM_CONDITIONAL([HAVE_$1], [test "$have_$1" = yes])])

ONLOAD_OPTIONAL([CMOCKA], [cmocka], [the tests])

ONLOAD_OPTIONAL([HWLOC], [hwloc >= 2], [onload-run and onload-info])

ONLOAD_OPTIONAL([JANSSON], [jansson], [onload-bench, onload-top and onload-monitor])
ONLOAD_OPTIONAL([CURSES], [ncursesw], [onload-top])
ONLOAD_OPTIONAL([MONITOR], [libmicrohttpd >= 0.9.74 libcurl sqlite3 >= 3.33 libibnetdisc libibmad libibumad],
	[onload-monitor])

dnl ONLOAD_SCRIPT(VARIABLE, DEFAULT, WHAT): where onload-monitor finds a library of its page.
AC_DEFUN([ONLOAD_SCRIPT], [
	AC_ARG_VAR([$1], [path of $3 for onload-monitor's page; default: $2])
	AC_DEFINE_UNQUOTED([$1], ["${$1:-$2}"], [Path of $3.])])
ONLOAD_SCRIPT([D3_JS], [/usr/share/nodejs/d3/dist/d3.min.js], [D3 5])
ONLOAD_SCRIPT([CHART_JS], [/usr/share/javascript/chart.js/chart.min.js], [Chart.js 3])

AC_CONFIG_FILES([Makefile lib/lwrdma.pc])
AC_OUTPUT

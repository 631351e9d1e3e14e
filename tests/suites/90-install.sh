#!/bin/bash
# The archive and the module file; and with ONLOAD_LONG=1, every way of installing.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"
# shellcheck source=tests/lwrdma/examples.sh
. "$ONLOAD_SOURCE/tests/lwrdma/examples.sh"

scratch=$PWD
jobs=-j${ONLOAD_JOBS:-$(nproc)}
export DEB_BUILD_OPTIONS=parallel=${jobs#-j}
export PATH=${PATH#"$ONLOAD_PREFIX/bin:"}
unset FI_PROVIDER_PATH

# A repository of the source as it is now, without what autoreconf made.
make_repository() {
	git init -q --bare repository.git &&
		git --git-dir=repository.git --work-tree="$ONLOAD_SOURCE" add -A &&
		git --git-dir=repository.git --work-tree="$ONLOAD_SOURCE" \
			-c user.name=test -c user.email=test@localhost commit -qm Source
}

archive_is_whole() {
	make_repository && make -s -C "$ONLOAD_BUILD" dist && mv "$ONLOAD_BUILD"/onload-*.tar.gz . || return
	git --git-dir=repository.git ls-files | grep -vE '(^|/)\.' | sort >tracked &&
		tar -tzf onload-*.tar.gz | cut -d/ -f2- | sort >archived && lacks . comm -23 tracked archived &&
		lacks '\.l?o$|/\.(deps|libs|dirstamp)' cat archived
}

# module_command ARGUMENT...
module_command() {
	local commands
	commands=$(modulecmd bash "$@") && eval "$commands"
}

module_loads_and_unloads() {
	local before=$PATH
	export MODULEPATH=$ONLOAD_PREFIX/share/modulefiles
	module_command load libfabric-onload &&
		prints "^$ONLOAD_PREFIX/bin/onload-run\$" command -v onload-run &&
		prints '^ofi$' printenv OMPI_MCA_mtl && prints 'provider: onload' fi_info &&
		module_command unload libfabric-onload &&
		[[ $PATH == "$before" ]] && lacks '^(FI_|OMPI_)' env
}

# page_is_whole PROGRAM
page_is_whole() {
	local option options page=$ONLOAD_PREFIX/share/man/man1/$1.1
	lacks . groff -man -ww -z "$page" &&
		options=$("$ONLOAD_PREFIX/bin/$1" --help | grep -oE -- '--[a-z][a-z-]*') || return
	for option in $options; do
		sed 's/\\-/-/g' "$page" | prints "fB$option\\\\fR" cat || return
	done
}

# configure_with ARGUMENT...: in a new folder, which it enters.
configure_with() {
	cd "$(mktemp -d "$scratch/build.XXXXXX")" && "$ONLOAD_SOURCE/configure" "$@"
}

# pkg_config_without MODULE: the path of a pkg-config that does not know it.
pkg_config_without() {
	# shellcheck disable=SC2016 # The script expands them.
	printf '#!/bin/sh\nexec pkg-config $(echo "$@" | sed s/%s/absent/)\n' "$1" |
		install /dev/stdin "$scratch/pkg-config" && echo "$scratch/pkg-config"
}

# RHEL 8's C library and kernel headers, with this system's other libraries.
builds_on_old_glibc() {
	local others=$scratch/others libdir sysroot=("$ONLOAD_CACHE"/glibc-2.28/*/sysroot)
	libdir=$(pkg-config --variable=libdir libfabric)
	mkdir -p "$others"/{include,lib} &&
		ln -s /usr/include/{infiniband,sodium,sodium.h,uthash.h} "$others/include" &&
		cp -rs /usr/include/rdma "$others/include" &&
		ln -s "$libdir"/lib{fabric,ibverbs,sodium}.so "$others/lib" &&
		configure_with -q --enable-werror --without-{run,bench,top,monitor,tests,valgrind,openmpi} CFLAGS=-O0 \
			CC="gcc --sysroot=${sysroot[0]} -B${sysroot[0]}/usr/lib64" \
			CPPFLAGS="-isystem $others/include" LDFLAGS="-L$others/lib -Wl,--allow-shlib-undefined" &&
		make -s "$jobs" prov/libonload-fi.la lib/liblwrdma.la &&
		lacks 'GLIBC_2\.(29|[3-9][0-9])' objdump -T prov/.libs/libonload-fi.so lib/.libs/liblwrdma.so
}

# programs_run PREFIX: the MPI example and liblwrdma's, built as a user would build them.
programs_run() {
	local program flags examples
	examples=$(mktemp -d "$scratch/programs.XXXXXX") && chmod 1777 "$examples" && cd "$examples" &&
		flags=$(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config --cflags --libs lwrdma) || return
	[[ $1 == /usr ]] || flags+=" -Wl,-rpath,$1/lib"
	for program in client server; do
		# shellcheck disable=SC2086 # The flags are words.
		gcc "$ONLOAD_SOURCE/examples/lwrdma/$program.c" $flags -o "$program" || return
	done
	mpi_compile openmpi4 hello "$ONLOAD_SOURCE/examples/mpi/hello.c" &&
		PATH=$1/bin:$PATH mpi_over shm openmpi4 2 ./hello && board 127.0.0.1 7471 shm
}

# unpack FOLDER: and enter it.
unpack() {
	mkdir "$1" && tar -xzf onload-*.tar.gz -C "$1" --strip-components=1 && cd "$1" || return
}

# build_here PREFIX: the source is then removed, so that the installation cannot lean on it.
build_here() {
	local source=$PWD
	./configure -q --prefix="$1" && make -s "$jobs" && make -s install &&
		cd "$scratch" && rm -rf "$source" && programs_run "$1"
}

# Whatever is then installed vanishes with this suite's mount namespace.
overlay_system() {
	local folder layers
	layers=$(mktemp -d "$scratch/layers.XXXXXX") && mount -t tmpfs layers "$layers" || return
	for folder in usr etc var; do
		mkdir "$layers/$folder"{,-work} && mount -t overlay overlay "/$folder" \
			-o "lowerdir=/$folder,upperdir=$layers/$folder,workdir=$layers/$folder-work" || return
	done
}

# with_packages COMMAND...: installs with that command, and tries the result.
with_packages() {
	local status
	overlay_system || return
	"$@" && prints 'provider: onload' unprivileged fi_info -p onload && (programs_run /usr)
	status=$?
	umount --lazy /usr /etc /var
	return "$status"
}

install_distcheck() {
	unpack distcheck && ./configure -q && make -s "$jobs" distcheck
}

install_archive() {
	unpack archive && build_here "$scratch/from-archive"
}

install_clone() {
	git clone -q "file://$scratch/repository.git" clone && cd clone && autoreconf -i &&
		build_here "$scratch/from-clone"
}

# Debian's Open MPI then needs nothing but FI_PROVIDER.
install_and_run_plainly() {
	dpkg -i packages/*.deb && FI_PROVIDER=onload FI_ONLOAD_REPORT=1 ONLOAD_PLAIN=1 \
		prints '^onload: rank=0 .* link=shm' mpi_run openmpi4 2 "$(mpi_program openmpi4 hello)"
}

install_deb() {
	unpack deb && ./configure -q && make -s deb && with_packages install_and_run_plainly
}

# This system's RPM database is empty, and its libfabric looks in Debian's library folder.
install_rpm() {
	local libdir
	libdir=$(pkg-config --variable=libdir libfabric)
	unpack rpm && ./configure -q &&
		HOME=$scratch make -s rpm \
			RPM_FLAGS="--nodeps --define '_libdir $libdir' --define '_smp_mflags $jobs'" &&
		HOME=$scratch with_packages rpm -i --nodeps packages/RPMS/*/*.rpm
}

check "the archive holds every source file, and no object" archive_is_whole
check "the module loads and unloads" module_loads_and_unloads
for program in onload-{bench,info,monitor,run,top}; do
	check "the manual page of $program has every option" page_is_whole "$program"
done
check "the guides and examples are installed" \
	ls "$ONLOAD_PREFIX"/share/doc/onload/{docs/running.md,examples/{mpi/hello,lwrdma/client,ring/main}.c}
check "onload-bench finds the plugin beside itself" \
	prints '^latency .* onload +[0-9]' "$ONLOAD_PREFIX/bin/onload-bench" -m latency -s 8 -r 1 -i 10 onload
check "make check counts its tests" prints '^# PASS: +[1-9][0-9]' \
	make -C "$ONLOAD_BUILD" check TESTS='tests/unit/match tests/unit/parts'
check "configure leaves out what it is told to" prints '^  onload-top +no \(--without-top\)' \
	configure_with --without-top
check "and refuses to go without what it is told to build" refuses '--with-run needs hwloc' \
	configure_with --with-run PKG_CONFIG="$(pkg_config_without hwloc)"
if [[ -d $ONLOAD_CACHE/glibc-2.28 ]]; then
	check "the provider and liblwrdma build against glibc 2.28" builds_on_old_glibc
else
	skip "building against glibc 2.28" "it needs micromamba"
fi
[[ ${ONLOAD_LONG:-} ]] || exit 0
for way in ${ONLOAD_INSTALL:-distcheck archive clone deb rpm}; do
	check "installing: $way" "install_$way"
done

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
	lacks . "$(comm -23 <(git --git-dir=repository.git ls-files | grep -vE '(^|/)\.' | sort) \
		<(tar -tzf onload-*.tar.gz | cut -d/ -f2- | sort))"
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
		[[ $PATH == "$before" ]] && lacks '^(FI_|OMPI_)' "$(env)"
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

install_deb() {
	unpack deb && ./configure -q && make -s deb && with_packages dpkg -i packages/*.deb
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

check "the archive holds every source file" archive_is_whole
check "the module loads and unloads" module_loads_and_unloads
[[ ${ONLOAD_LONG:-} ]] || exit 0
for way in ${ONLOAD_INSTALL:-distcheck archive clone deb rpm}; do
	check "installing: $way" "install_$way"
done

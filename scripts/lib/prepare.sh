# shellcheck shell=bash
# Installing and building, for scripts/demo, scripts/test and .ci/run.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export ONLOAD_CACHE=${ONLOAD_CACHE:-/var/cache/onload-test}
# Tests run as a user who may be unable to enter the checkout, so they get a copy of it here.
export ONLOAD_WORK=${ONLOAD_WORK:-$ONLOAD_CACHE/work/$(cksum <<<"$checkout" | cut -d' ' -f1)}
export MAKEFLAGS=${MAKEFLAGS:--j$(nproc)}
export PATH=$PATH:/usr/sbin:/sbin
umask 022

die() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit 2
}

# become_root ARGUMENT...: starts this script again through sudo, unless it is root already.
become_root() {
	((EUID)) || return 0
	command -v sudo >/dev/null || die "this needs root, and there is no sudo"
	local name kept=()
	for name in PATH MAKEFLAGS CI FABTESTS_DIR OPENMPI_SOURCE "${!ONLOAD_@}"; do
		kept+=("$name=${!name:-}")
	done
	exec sudo env "${kept[@]}" bash "$0" "$@"
}

# quietly LOG COMMAND...: shows the command's output only if it fails.
quietly() {
	local log=$1
	shift
	mkdir -p "${log%/*}"
	"$@" >"$log" 2>&1 && return
	tail -n 60 "$log" >&2
	die "$1 failed; its whole output is in $log"
}

apt_get() {
	DEBIAN_FRONTEND=noninteractive apt-get -q -y -o DPkg::Lock::Timeout=300 "$@"
}

# install_packages LIST...: installs the Debian packages of those files that are missing.
install_packages() {
	command -v dpkg-query >/dev/null || die "this needs Debian's package tools"
	local missing
	mapfile -t missing < <(comm -23 <(awk '/^[a-z0-9]/ {print $1}' "$@" | sort -u) \
		<(dpkg-query -W -f '${db:Status-Status} ${Package}\n' |
			awk '$1 == "installed" {print $2}' | sort -u))
	((${#missing[@]})) || return 0
	echo "Installing ${missing[*]}"
	# One unreachable source fails the update, though the others may have all that is needed.
	apt_get update >/dev/null 2>&1 || echo "apt-get update failed; using the lists as they are"
	quietly "$ONLOAD_WORK/apt.log" apt_get install --no-install-recommends "${missing[@]}"
}

# MPICH 5, Open MPI 5, libfabric 2, Intel MPI and RHEL 8's C library. Without micromamba the tests
# that need them are skipped.
install_environments() {
	command -v micromamba >/dev/null || return 0
	local mpi
	for mpi in mpich openmpi; do
		[[ -x $ONLOAD_CACHE/$mpi/bin/mpicc ]] && continue
		echo "Installing $mpi 5 and libfabric 2.6 from conda-forge"
		quietly "$ONLOAD_WORK/conda.log" micromamba create -y -p "$ONLOAD_CACHE/$mpi" \
			--override-channels -c conda-forge "$mpi=5" libfabric=2.6
	done
	if [[ ! -x $ONLOAD_CACHE/intel/bin/mpiexec ]]; then
		echo "Installing Intel MPI from conda-forge"
		quietly "$ONLOAD_WORK/conda.log" micromamba create -y -p "$ONLOAD_CACHE/intel" \
			--override-channels -c conda-forge impi_rt=2021.17
	fi
	[[ -d $ONLOAD_CACHE/glibc-2.28 ]] || quietly "$ONLOAD_WORK/conda.log" micromamba create -y \
		-p "$ONLOAD_CACHE/glibc-2.28" --override-channels -c conda-forge sysroot_linux-64=2.28
	install -C "$checkout/tests/mpi/intel-mpicc" "$ONLOAD_CACHE/intel/bin/mpicc"
}

# Files are compared by content and keep no times, so make rebuilds exactly what has changed.
copy_source() {
	mkdir -p "$ONLOAD_WORK/source"
	rsync -rlpc --delete --chmod=a+rX --exclude=/.git --filter='protect /m4/' \
		--exclude-from="$checkout/.gitignore" "$checkout/" "$ONLOAD_WORK/source/" ||
		die "cannot copy the source to $ONLOAD_WORK"
	[[ -x $ONLOAD_WORK/source/configure && -f $ONLOAD_WORK/source/Makefile.in ]] ||
		quietly "$ONLOAD_WORK/autoreconf.log" autoreconf -i "$ONLOAD_WORK/source"
}

# build VARIANT [MAKE ARGUMENT...]: builds in $ONLOAD_WORK/VARIANT/build and installs beside it.
build() {
	local variant=$1 place=$ONLOAD_WORK/$1 options=(--enable-werror)
	local checked='-O1 -gline-tables-only -fno-omit-frame-pointer -fno-sanitize-recover=all'
	shift
	case $variant in
	demo) options=() ;;
	plain) options+=(CC=gcc) ;;
	address) options+=(--enable-debug CC=clang "CFLAGS=$checked -fsanitize=address,undefined") ;;
	thread) options+=(--enable-debug CC=clang "CFLAGS=$checked -fsanitize=thread") ;;
	*) die "unknown build \"$variant\": give address or thread" ;;
	esac
	# No suite that runs under a sanitizer uses these two.
	[[ $variant != address && $variant != thread ]] || options+=(--without-bench --without-openmpi)
	mkdir -p "$place/build"
	[[ -f $place/build/Makefile ]] || quietly "$place/configure.log" env -C "$place/build" \
		"$ONLOAD_WORK/source/configure" --prefix="$place/prefix" "${options[@]}"
	quietly "$place/make.log" make -C "$place/build"
	quietly "$place/make.log" make -C "$place/build" install
	(($# == 0)) || quietly "$place/make.log" make -C "$place/build" "$@"
}

#!/bin/bash
# What onload-run gives the ranks of each launcher, and what it refuses. No traffic is needed.
# shellcheck disable=SC2016 # The ranks expand those variables.
# shellcheck source=tests/lib/suite.sh
. "$ONLOAD_SOURCE/tests/lib/suite.sh"

# A moved installation. Its libraries are never loaded by libfabric here, so any will do.
moved=$PWD/it\'s-moved
mkdir -p "$moved"/{bin,lib/libfabric,lib/onload-mpi,lib/onload-profile} fake
cp "$ONLOAD_PREFIX/bin/onload-run" "$moved/bin/"
gcc -shared -x c /dev/null -o "$moved/lib/libfabric/libonload-fi.so"
cp "$moved/lib/libfabric/libonload-fi.so" "$moved/lib/onload-profile/libonload-pmpi.so"
cp "$ONLOAD_PREFIX"/lib/onload-mpi/*.so "$moved/lib/onload-mpi/"
PATH=$moved/bin:$PATH
unset FI_PROVIDER_PATH

# fake_launcher VERSION: prints its environment and its arguments.
fake_launcher() {
	printf '#!/bin/sh\n[ "$1" = --version ] && echo "%s" && exit\nenv\necho "$*"\n' "$1" >fake/mpirun
	chmod +x fake/mpirun
}

# shellcheck disable=SC2120 # `lacks` passes it arguments.
evaluated() {
	eval "$(onload-run --env "$@")" && env
}

check "the plugin is found beside the program" prints "^FI_PROVIDER_PATH=$moved/lib/libfabric:/old\$" \
	env FI_PROVIDER_PATH=/old onload-run env
check "--env survives a shell" prints "^FI_PROVIDER_PATH=$moved/lib/libfabric\$" evaluated
check "--env covers every MPI" test "$(evaluated | grep -cE '^(OMPI_MCA_pml|MPIR_CVAR_CH4_NETMOD|I_MPI_FABRICS)=')" = 3
check "--env can name one" lacks OMPI_ evaluated --mpi mpich
check "--env prints no key" lacks 'KEY=.*secret|JOB_KEY' env FI_ONLOAD_JOB_KEY=secret onload-run --env
check "--report" prints '^FI_ONLOAD_REPORT=1$' onload-run --report env
check "a job gets no key" refuses '^$' onload-run printenv FI_ONLOAD_JOB_KEY
check "a given key is kept" prints '^mine$' env FI_ONLOAD_JOB_KEY=mine onload-run printenv FI_ONLOAD_JOB_KEY
check "another provider is overruled aloud" prints 'FI_PROVIDER=tcp would bypass' env FI_PROVIDER=tcp onload-run true
check "a preference is kept" prints '^I_MPI_FABRICS=shm:ofi$' env I_MPI_FABRICS=shm:ofi onload-run env
check "the command's status is the status" test "$(onload-run sh -c 'exit 7' || echo $?)" = 7

check "no command" refuses 'no command' onload-run
check "an unknown option" refuses 'unrecognized option' onload-run --bogus true
check "a missing program" refuses 'nothing: no such program' onload-run nothing
for count in 0 -1 two 1x 99999999999; do
	check "--onload-cores $count" refuses 'is not valid' onload-run --onload-cores "$count" true
done
check "more cores than there are" refuses 'have only' onload-run --env --onload-cores "$(nproc)"
check "cores under an unknown launcher" refuses 'onload-run --rank' onload-run --onload-cores 1 true

ln -s mpirun fake/srun
ln -s mpirun fake/oshrun
fake_launcher 'Some MPI 1.0'
check "an unknown mpirun is refused" refuses 'name it with --mpi' onload-run fake/mpirun ./a
check "unless it is named" prints '^OMPI_MCA_mtl=ofi$' onload-run --mpi openmpi fake/mpirun ./a
check "a list of Open MPI's own is extended" prints '^OMPI_MCA_mca_base_env_list=A;.*FI_PROVIDER' \
	env OMPI_MCA_mca_base_env_list=A onload-run --mpi openmpi fake/mpirun ./a
check "--mca pml ucx is refused" refuses 'pml=ucx .* would bypass' \
	onload-run --mpi openmpi fake/mpirun -n 2 --mca pml ucx ./a
check "but not as a program's argument" onload-run --mpi openmpi fake/mpirun -n 2 ./a --mca pml ucx
check "srun --export=NONE is refused" refuses 'give it --export=ALL' onload-run fake/srun --export=NONE ./a
check "so is OpenSHMEM" refuses 'only on UCX' onload-run fake/oshrun ./a
fake_launcher 'HYDRA build details:'
check "-genv FI_PROVIDER is refused" refuses 'would bypass' onload-run fake/mpirun -genv FI_PROVIDER=tcp ./a
check "-genvnone is refused" refuses 'would keep' onload-run fake/mpirun -genvnone ./a
check "an option's value is not taken for the program" prints '^-genv A true -l .*onload-run --rank \S+ env x$' \
	onload-run --onload-cores 1 fake/mpirun -genv A true -l env x
check "a program that cannot be found" refuses 'cannot tell where' \
	onload-run --onload-cores 1 fake/mpirun -configfile file
printf '#!/bin/sh\necho "MPICH Device: ch4:ucx"\n' >fake/mpichversion
chmod +x fake/mpichversion
check "an MPICH without libfabric is refused" refuses 'built for ch4:ucx' onload-run fake/mpirun ./a
gcc -shared -x c /dev/null -o fake/libmpi.so
gcc -x c - -o fake/mpichversion -Wl,--no-as-needed,"$PWD/fake/libmpi.so" <<<'int puts(const char *);
	int main(void) { return puts("MVAPICH Device: ch4:ofi") < 0; }'
check "so is one with a libfabric built in" refuses 'of its own built in' onload-run fake/mpirun ./a

# A remote shell that leaves the environment behind, as ssh does.
cat >fake/remote <<'SHELL'
#!/bin/bash
while [[ $1 == -* ]]; do shift; done
exec env -i PATH=/usr/bin:/bin HOME="$HOME" ELSEWHERE=yes sh -c "${*:2}"
SHELL
cat >fake/rank <<'SHELL'
#!/bin/bash
exposed=$(cat /proc/[0-9]*/cmdline 2>/dev/null | grep -acFf <(echo "$FI_ONLOAD_JOB_KEY"))
echo "$1: $ELSEWHERE $FI_PROVIDER $FI_ONLOAD_SL ${#FI_ONLOAD_JOB_KEY} $exposed ${LD_PRELOAD##*/}"
SHELL
chmod +x fake/*
ip link add wire type veth peer name wire-end
ip address add 10.77.0.1/24 dev wire
ip link set wire up
ip link set wire-end up

# run_elsewhere MPI: two programs, both on what the launcher takes for another node.
run_elsewhere() {
	local remote=(--mca plm_rsh_agent "$PWD/fake/remote" --host elsewhere:2) again=(--host elsewhere:2)
	[[ $1 != mpich ]] || again=() remote=(-launcher rsh -launcher-exec "$PWD/fake/remote" -hosts elsewhere)
	mpi_run "$1" 1 "${remote[@]}" fake/rank first : -n 1 "${again[@]}" fake/rank second 2>&1
}

reaches_other_nodes() {
	local output
	output=$(FI_ONLOAD_SL=3 FI_ONLOAD_JOB_KEY=unseen-secret ONLOAD_RUN_OPTIONS=--profile run_elsewhere "$1")
	contains '^first: yes onload 3 13 0 libonload-pmpi.so$' "$output" &&
		contains '^second: yes onload 3 13 0 libonload-pmpi.so$' "$output"
}

keeps_ranks_off() {
	local output cores cpus
	output=$(ONLOAD_RUN_OPTIONS='--onload-cores 1' mpi_run "$1" 2 \
		sh -c 'echo "$FI_ONLOAD_CORES $(taskset -cp $$ | cut -d: -f2)"') || return
	echo "$output"
	(($(grep -c . <<<"$output") == 2)) || return
	while read -r cores cpus; do
		[[ $cpus && -z $(comm -12 <(each_cpu "$cores") <(each_cpu "$cpus")) ]] || return
	done <<<"$output"
}

each_cpu() {
	tr , '\n' <<<"$1" | awk -F- '{for (cpu = $1; cpu <= $NF; cpu++) print cpu}' | sort
}

for mpi in "${mpis[@]}"; do
	title="settings reach other nodes, the key on no command line"
	if [[ $mpi == openmpi4 ]] && [[ $(ONLOAD_PLAIN=1 run_elsewhere "$mpi") != *second:* ]]; then
		skip "$mpi: $title" "this launcher, like Debian 13's, cannot start two programs on another node"
	else
		mpi_check "$mpi" "$title" reaches_other_nodes "$mpi"
	fi
	mpi_check "$mpi" "ranks are kept off the onload core" keeps_ranks_off "$mpi"
done

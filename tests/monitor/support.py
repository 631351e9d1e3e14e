"""What the monitor's tests share. Run with the names of test modules, it prints TAP."""

import contextlib
import json
import os
import pathlib
import re
import signal
import subprocess
import sys
import tempfile
import time
import typing
import unittest
import urllib.error
import urllib.parse
import urllib.request

WATCHDOG = 90
SHM, RC, UD, UDP = range(4)
MESSAGE, TAGGED, READ, WRITE, ATOMIC = range(5)
# Markup, SQL, a label's end and a terminal's escape.
AWKWARD = '<img src=x>\'); DROP TABLE points;--"}\\ é\x1b[2J'
AWKWARD_SHOWN = AWKWARD.replace("\x1b", "?")

# Waiting ranks give way, and MPICH leaves the ranks of one node to the provider too.
MPI_SETTINGS = {"OMPI_MCA_mpi_yield_when_idle": "1", "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "MPIR_CVAR_POLLS_BEFORE_YIELD": "20",
                "MPIR_CVAR_NOLOCAL": "1"}

opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def eventually(probe, seconds=WATCHDOG):
    """Returns probe's first true result. A failed assertion or look-up counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = probe()
            if result:
                return result
            failure = AssertionError(f"still {result!r}")
        except (AssertionError, LookupError, OSError) as error:
            failure = error
        if time.monotonic() > deadline:
            raise failure
        time.sleep(0.03)


def only(items, **fields):
    found = [item for item in items if all(item[name] == value for name, value in fields.items())]
    assert len(found) == 1, f"{len(found)} have {fields} in {items}"
    return found[0]


def scratch():
    folder = pathlib.Path(tempfile.mkdtemp(dir="."))
    folder.chmod(0o777)
    return folder.resolve()


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True,
                          timeout=WATCHDOG, **options).stdout


def top(*prefix):
    return json.loads(output_of(*prefix, "onload-top", "--json"))


def on_host(host):
    """The start of a command that runs under another host name."""
    return ["unshare", "--uts", "sh", "-c", 'echo "$0" >/proc/sys/kernel/hostname && exec "$@"', host]


@contextlib.contextmanager
def as_nobody() -> typing.Iterator[None]:
    """Connections that are opened meanwhile belong to the user of `unprivileged`."""
    os.seteuid(65534)
    try:
        yield
    finally:
        os.seteuid(0)


def mock_port(folder: pathlib.Path, files: dict[str, object], device: str = "mlx5_0") -> None:
    """Writes files of a local port, for a monitor in this folder."""
    for name, text in files.items():
        path = folder / "class/infiniband" / device / "ports/1" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (folder / "new").write_text(f"{text}\n")
        (folder / "new").replace(path)


def living_members(group):
    """The threads of a process group that have not yet ended."""
    threads = (line.split() for line in output_of("ps", "-eLo", "pgid=,stat=").splitlines())
    return [state for pgid, state in threads if int(pgid) == group and not state.startswith("Z")]


def children_of(parent):
    processes = (line.split() for line in output_of("ps", "-eo", "ppid=,pid=").splitlines())
    return [int(pid) for ppid, pid in processes if int(ppid) == parent]


class Process(subprocess.Popen):
    """Leads a group of its own, which is ended by `cleanup`: a test's addCleanup or the like."""

    def __init__(self, cleanup, command, env=None, **options):
        super().__init__([str(word) for word in command], env=os.environ | (env or {}), text=True,
                         start_new_session=True, **options)
        cleanup(self.stop)

    def stop(self, number=signal.SIGKILL):
        killed = self.poll() is None and number == signal.SIGKILL
        if self.returncode is None:
            os.killpg(self.pid, number)
        self.wait(WATCHDOG)
        if killed:
            eventually(lambda: not living_members(self.pid))
        for stream in filter(None, (self.stdin, self.stdout, self.stderr)):
            stream.close()
        return self.returncode


class Publisher(Process):
    def __init__(self, cleanup, job=None, rank=0, prefix=(), env=None, **options):
        identity = {"SLURM_JOB_ID": job, "SLURM_PROCID": str(rank)} if job else {}
        super().__init__(cleanup, [*prefix, f"{os.environ['ONLOAD_BUILD']}/tests/monitor/publisher"],
                         identity | (env or {}), stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)

    def do(self, *words):
        print(*words, sep="\t", file=self.stdin, flush=True)
        return int(self.stdout.readline().split()[0])

    def send(self, size, link=SHM, rank=1, host="far", lids=(0, 0), device=""):
        self.do("endpoint", lids[0], device)
        self.do("peer", link, rank, lids[1], host)
        self.do("tx", TAGGED, size)
        return self

    def finish(self):
        self.stdin.close()
        assert self.wait(WATCHDOG) == 0


class Job(Process):
    """traffic.c under a real MPI, on the provider. The suite says where each MPI is."""

    def __init__(self, cleanup, mpi, ranks, arguments, hosts=None, profile=False, env=None, options=()):
        launcher = os.environ.get(f"MPIEXEC_{mpi}")
        if not launcher:
            raise unittest.SkipTest(f"{mpi} is not installed")
        command = ["onload-run", *["--profile"] * profile, *options, launcher]
        if mpi != "mpich":
            command += ["--oversubscribe", "--allow-run-as-root"]
        program = [f"./traffic-{mpi}", *arguments]
        if hosts:
            for host in hosts:
                command += ["-n", 1, *on_host(host), *program, ":"]
            command.pop()
        else:
            command = ["unprivileged", *command, "-n", ranks, *program]
        self.ranks = ranks
        # Launchers that start together would remove each other's empty session folder.
        env = {"TMPDIR": str(scratch())} | MPI_SETTINGS | (env or {})
        super().__init__(cleanup, command, env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)

    def ready(self):
        for _ in range(self.ranks):
            assert self.stdout.readline() == "ready\n"
        return self

    def stop(self, number=signal.SIGKILL):
        # The ranks are in groups of their own.
        family = [self.pid] if self.poll() is None else []
        for pid in family:
            family += children_of(pid)
        for pid in family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return super().stop(number)


class Monitor(Process):
    """On a free port. It sees no adapter or subnet but those that it is given."""

    def __init__(self, cleanup, *options, prefix=(), env=None, sweep=False, token=None, folder=None,
                 host="127.0.0.1", stderr=None):
        self.folder = folder or scratch()
        self.history = self.folder / "history.sqlite"
        self.token = token
        command = [*prefix, "onload-monitor", "--listen", f"{host}:0", "--interval", "50ms",
                   "--history", self.history, "--sysfs", self.folder, *["--no-sweep"] * (not sweep)]
        if token:
            (self.folder / "token").write_text(token + "\n")
            command += ["--token-file", self.folder / "token"]
        super().__init__(cleanup, [*command, *options], env, stdout=subprocess.PIPE, stderr=stderr, cwd=self.folder)
        self.url, self.address = re.search(r"http://(.*)/", self.stdout.readline()).group(0, 1)

    def fetch(self, path, headers=None, data=None):
        if headers is None:
            headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            with opener.open(urllib.request.Request(self.url + path, data, headers), timeout=WATCHDOG) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def ask(self, route, **parameters):
        query = urllib.parse.urlencode({name.rstrip("_"): value for name, value in parameters.items()})
        status, body = self.fetch(f"api/v1/{route}?{query}")
        assert status == 200, body
        return json.loads(body)

    def alert(self, **fields):
        return eventually(lambda: only(self.ask("alerts")["active"], **fields))

    def metrics(self):
        """Checked by Prometheus's own parser."""
        text = self.fetch("metrics")[1]
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
        return text


class TapResult(unittest.TestResult):
    def startTest(self, test):
        super().startTest(test)
        signal.alarm(3 * WATCHDOG)

    def say(self, verdict, test, remark=""):
        name = test.id().removeprefix("test_").split(".")
        print(f"{verdict} - {name[0]}: {name[-1].removeprefix('test_').replace('_', ' ')}{remark}", flush=True)

    def addSuccess(self, test):
        self.say("ok", test)

    def addSkip(self, test, reason):
        self.say("ok", test, f" # SKIP {reason}")

    def addError(self, test, err):
        super().addError(test, err)
        self.say("not ok", test, "".join(f"\n# {line[:400]}" for line in self.errors[-1][1].splitlines()))

    addFailure = addError


def time_out(number, frame):
    raise RuntimeError("the test's watchdog expired")


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, time_out)
    result = TapResult()
    unittest.defaultTestLoader.loadTestsFromNames(sys.argv[1:]).run(result)
    sys.exit(not result.wasSuccessful())

"""Publishing, finding and reading counters, through onload-top and a monitor."""

import contextlib
import fcntl
import os
import pathlib
import pty
import random
import re
import select
import signal
import socket
import struct
import subprocess
import unittest

from support import (AWKWARD, AWKWARD_SHOWN, READ, TAGGED, UDP, WATCHDOG, Monitor, Process, Publisher, eventually,
                     only, output_of, top)

MAGIC = b"onldstat"
AREA_BYTES = 3968 + 512 * 2816 + 65536 * 320


class Base(unittest.TestCase):
    def publisher(self, *arguments, **options):
        return Publisher(self.addCleanup, *arguments, **options)


class Budgets(Base):
    """Apart, since these are too large for the sanitizers' builds."""

    def test_totals_survive_closed_peers_and_a_full_table(self):
        process = self.publisher("1", stderr=subprocess.PIPE)
        for command in (("report",), ("endpoint", 0), ("peers", 70000, 1)):
            process.do(*command)
        self.assertEqual(only(top()["jobs"], id="1")["tx_bytes"], 70000)
        area = next(path for path in pathlib.Path(f"/proc/{process.pid}/fd").iterdir() if "onload-stats" in os.readlink(path))
        self.assertEqual(area.stat().st_size, AREA_BYTES)
        self.assertLess(area.stat().st_blocks * 512, 1 << 20)
        process.do("peers", 66000, 0)
        self.assertTrue(Monitor(self.addCleanup, "--interval", "60min").ask("node", node=socket.gethostname())["ranks"][0]["incomplete"])
        self.assertEqual(process.do("traffic"), 136000)
        process.finish()
        self.assertEqual(process.stderr.read(), f"onload: rank=0 pid={process.pid} link=udp tx_messages=136000 "
                         "tx_bytes=136000 rx_messages=0 rx_bytes=0 rdma_operations=0\n")

    def test_a_stopped_monitor_holds_nobody_up_and_catches_up(self):
        monitor = Monitor(self.addCleanup)
        monitor.send_signal(signal.SIGSTOP)
        process = self.publisher("1").send(10)
        for _ in range(69):
            process.do("fork")
            process.send(10)
        process.stop()
        monitor.send_signal(signal.SIGCONT)
        eventually(lambda: only(monitor.ask("jobs")["jobs"], tx_bytes=700))

    def test_one_user_cannot_crowd_out_another(self):
        monitor = Monitor(self.addCleanup, "--interval", "300ms")
        greedy = self.publisher("greedy")
        for _ in range(8):
            for command in (("fork",), ("endpoint", 0), ("peers", 65536, 0)):
                greedy.do(*command)
        self.publisher("modest", prefix=["unprivileged"]).send(5)
        eventually(lambda: only(monitor.ask("jobs")["jobs"], id="modest", tx_bytes=5))
        self.assertLess(only(monitor.ask("jobs")["jobs"], id="greedy")["tx_bytes"], 8 * 65536)
        self.assertEqual(monitor.fetch("metrics")[1].count('\nonload_pair_bytes_total{job_id="greedy"'), 8193)


class Counters(Base):
    def test_each_launcher_names_the_job_and_rank(self):
        launchers = {
            ("slurm", "71", 3): {"SLURM_JOB_ID": "71", "SLURM_PROCID": "3"},
            ("slurm", "72", 9): {"SLURM_JOB_ID": "72", "SLURM_PROCID": "0", "PMIX_NAMESPACE": "n", "PMIX_RANK": "9"},
            ("pbs", "5.head", 2): {"PBS_JOBID": "5.head", "PMI_RANK": "2"},
            ("pmix", "space@1", 4): {"PMIX_NAMESPACE": "space@1", "PMIX_RANK": "4"},
            ("openmpi", "88", None): {"OMPI_MCA_ess_base_jobid": "88", "OMPI_COMM_WORLD_RANK": "x"},
        }
        for process in [self.publisher(env=variables) for variables in launchers.values()]:
            process.send(1)
        self.assertEqual({(job["launcher"], job["id"], job["ranks"][0]["rank"]) for job in top()["jobs"]}, set(launchers))

    def test_counts_are_shown_by_peer_link_and_class(self):
        process = self.publisher("1").send(1000, rank=7)
        for command in (("peer", UDP, 8, 0, "other"), ("tx", READ, 24), ("rx", TAGGED, 5), ("trouble",)):
            process.do(*command)
        rank = top()["jobs"][0]["ranks"][0]
        self.assertEqual([(peer["rank"], peer["host"], peer["link"], peer["tx_bytes"], peer["rx_bytes"]) for peer in rank["peers"]],
                         [(7, "far", "shm", 1000, 0), (8, "other", "udp", 24, 5)])
        self.assertEqual(rank["links"]["udp"]["classes"]["read"]["tx_bytes"], 24)
        self.assertEqual(rank["sizes"], [{"from": 16, "messages": 1}, {"from": 512, "messages": 1}])
        self.assertEqual([rank[name] for name in ("pid", "resends", "fallbacks", "pinned_bytes", "engine_cpu", "engine_share", "tx_rate")],
                         [process.pid, 3, {"no_pin": 1}, 4096, 5, 0.75, None])

    def test_a_rank_that_has_gone_back_to_work_is_not_stalled(self):
        process = self.publisher("1").send(1)
        process.do("await", 3, 99)
        self.assertGreater(top()["jobs"][0]["stalled_seconds"], 0)
        process.do("compute")
        self.assertEqual(top()["jobs"][0]["stalled_seconds"], 0)

    def test_a_jobs_alerts_list_a_barrier_last_and_count_what_they_leave_out(self) -> None:
        process = self.publisher(env={"SLURM_JOB_ID": "1"})
        for tag in [0xfffffff0] * 19 + [7]:
            for command in (("fork",), ("endpoint", 0), ("await", 3, tag)):
                process.do(*command)
        alerts = Monitor(self.addCleanup, "--stall-threshold", "50ms").ask
        active = eventually(lambda: (listed := alerts("alerts")["active"])[0]["text"].endswith("tag 7") and listed)
        self.assertEqual([(alert["in_collective"], alert.get("more_alerts")) for alert in active],
                         [(False, None)] + [(True, None)] * 14 + [(True, 4)])

    def test_a_user_sees_only_their_own_and_cannot_join_anothers_job(self):
        self.publisher("9").send(1)
        self.publisher("9", prefix=["unprivileged"]).send(2)
        self.assertEqual([job["tx_bytes"] for job in top("unprivileged")["jobs"]], [2])
        self.assertEqual(sorted(job["tx_bytes"] for job in top()["jobs"]), [1, 2])

    def test_a_forked_child_counts_apart(self):
        process = self.publisher("1", stderr=subprocess.PIPE).send(100)
        process.do("report")
        child = process.do("fork")
        process.do("close")
        process.send(7)
        self.assertEqual(only(top()["jobs"], id="1")["tx_bytes"], 107)
        process.stdin.close()
        self.assertRegex(process.stderr.readline(), f"pid={child} link=shm tx_messages=1 tx_bytes=7 ")

    def test_a_killed_job_leaves_nothing_but_its_counts_in_the_monitor(self):
        monitor = Monitor(self.addCleanup)
        self.publisher("1").send(42).stop()
        self.assertEqual(top()["jobs"], [])
        eventually(lambda: only(monitor.ask("jobs")["jobs"], running=0, tx_bytes=42)["ended"])
        descriptors = pathlib.Path(f"/proc/{monitor.pid}/fd")
        for descriptor in descriptors.iterdir():
            with contextlib.suppress(FileNotFoundError):
                self.assertNotIn("onload-stats", os.readlink(descriptor))

    def test_counters_are_not_handed_to_a_listener_of_the_wrong_user(self):
        user = int(output_of("unprivileged", "id", "-u"))
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(f"\0onload-monitor.{user}")
            listener.listen()
            self.publisher("1", prefix=["unprivileged"]).send(1).finish()
            with listener.accept()[0] as connection:
                self.assertEqual(socket.recv_fds(connection, 1, 1)[:2], (b"", []))

    def publish_by_hand(self, content):
        fd = os.memfd_create("onload-stats")
        self.addCleanup(os.close, fd)
        os.write(fd, content)
        fcntl.lockf(fd, fcntl.LOCK_EX)
        return fd

    def test_malformed_files_do_no_harm(self):
        monitor = Monitor(self.addCleanup)
        noise = random.Random(1)
        header = MAGIC + struct.pack("I", 2)
        files = [self.publish_by_hand(content) for content in (
            b"", MAGIC, MAGIC + struct.pack("I", 3) + bytes(4000), header + b"\xff" * 4000,
            b"onldpmpi" + header[8:] + noise.randbytes(8000))]
        for alphabet in (range(256), (0, 1, 2, 255)):
            files.append(self.publish_by_hand(header + bytes(noise.choices(alphabet, k=512 * 2816 + (1 << 16)))))
            os.ftruncate(files[-1], AREA_BYTES)
            os.pwrite(files[-1], bytes(8), 240)  # no move is under way
        reading, writing = os.pipe()
        for sent in [[fd] for fd in files] + [[writing], [writing, writing], []]:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
                connection.connect("\0onload-monitor.0")
                socket.send_fds(connection, [b"\1"], sent)
        os.close(writing)
        self.assertEqual(os.read(reading, 1), b"", "the monitor keeps no descriptor that it refuses")
        os.close(reading)
        self.assertEqual(top()["refused_files"], 1)
        self.assertTrue(any(rank["peers"] for job in top()["jobs"] for rank in job["ranks"]))
        self.assertNotRegex(output_of("onload-top", "--once", stderr=subprocess.STDOUT), "[\0-\t\v-\x1f\x7f-\x9f]")
        self.publisher("sound").send(5)
        eventually(lambda: only(monitor.ask("jobs")["jobs"], id="sound", tx_bytes=5))
        for job in monitor.ask("jobs")["jobs"]:
            self.assertEqual(monitor.ask("job", job=job["key"])["id"], job["id"])
        self.assertIn("onload_refused_files_total", monitor.metrics())
        os.ftruncate(files[-1], 0)
        self.assertEqual(monitor.stop(signal.SIGTERM), 0)

    def test_names_stay_text(self):
        monitor = Monitor(self.addCleanup)
        self.publisher(AWKWARD, env={"SLURM_JOB_NAME": AWKWARD}).send(3, host=AWKWARD)
        self.assertIn(AWKWARD_SHOWN, output_of("onload-top", "--once"))
        key = f"root/{AWKWARD_SHOWN}"
        eventually(lambda: monitor.ask("history", series="job", subject=key)["points"])
        peers = eventually(lambda: monitor.ask("rank", job=key, rank=0)["peers"])
        self.assertEqual(peers[0]["host"], AWKWARD_SHOWN)
        self.assertIn('job_id="%s"' % re.sub(r'["\\]', r"\\\g<0>", AWKWARD_SHOWN), monitor.metrics())

    def test_the_live_view_follows_keys(self):
        self.publisher("4711").send(2048, host="neighbour").do("await", 3, 99)
        terminal, its_end = pty.openpty()
        self.addCleanup(os.close, terminal)
        live = Process(self.addCleanup, ["onload-top", "--interval", "100ms"], {"TERM": "vt100", "COLUMNS": "160", "LINES": "24"},
                       stdin=its_end, stdout=its_end)
        os.close(its_end)
        for key, expected in ((b"p", b"neighbour"), (b"j", b"publisher"), (b"r", b"receive from rank 3 with tag 99")):
            os.write(terminal, key)
            shown = b""
            while expected not in shown:
                self.assertTrue(select.select([terminal], [], [], WATCHDOG)[0], shown)
                shown += os.read(terminal, 4096)
        os.write(terminal, b"q")
        self.assertEqual(live.wait(WATCHDOG), 0)

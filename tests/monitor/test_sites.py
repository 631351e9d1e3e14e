"""What some sites have: a home on NFS, other speeds, split ports, a management key and redirection."""

import os
import signal
import subprocess
import unittest

from simulator import Simulator, node_of, ring
from support import WATCHDOG, Monitor, Publisher, eventually, only, scratch

M_KEY = "0xfedcba9876543210"


class Home(unittest.TestCase):
    def test_a_history_on_nfs_is_kept_by_one_monitor_without_shared_memory(self) -> None:
        env = {"LD_PRELOAD": os.path.abspath("nfs.so")}
        monitor = Monitor(self.addCleanup, env=env)
        Publisher(self.addCleanup, "1").send(5).finish()
        eventually(lambda: only(monitor.ask("jobs")["jobs"], running=0, tx_bytes=5))
        self.assertEqual(list(monitor.folder.glob("*-shm")), [])
        second = subprocess.run(["onload-monitor", "--listen", "127.0.0.1:0", "--no-sweep", "--history", monitor.history],
                                env=os.environ | env, stderr=subprocess.PIPE, text=True, timeout=WATCHDOG)
        self.assertIn("another onload-monitor", second.stderr)
        monitor.stop()
        only(Monitor(self.addCleanup, env=env, folder=monitor.folder).ask("jobs")["past"], tx_bytes=5)


class Agents(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.simulator = Simulator(cls.addClassCleanup, ring(3))
        cls.simulator.set_counter("switch2", 1, "PortCounters.PortRcvErrors", 7)

    def start(self, *options: object, **agents: str) -> Monitor:
        env = self.simulator.env | {f"AGENTS_{name.upper()}": value for name, value in agents.items()}
        env["LD_PRELOAD"] = f"{os.path.abspath('agents.so')}:{env['LD_PRELOAD']}"
        monitor = Monitor(self.addCleanup, *options, env=env, sweep=True, stderr=subprocess.DEVNULL)
        self.addCleanup(monitor.stop, signal.SIGTERM)
        eventually(lambda: (status := monitor.ask("status"))["subnet"] or status["problems"]["sweep"])
        return monitor

    def last_port(self, monitor: Monitor) -> dict:
        """Found through the forwarding tables, with its counters."""
        route = monitor.ask("route", from_="node1", to="node2")
        self.assertEqual((route["arrives"], node_of(route["hops"][-1])), (True, "switch2"))
        return monitor.ask("link", port=route["hops"][-1]["id"])["ends"][0]

    def errors(self, monitor: Monitor) -> int | None:
        return self.last_port(monitor)["counters"]["rx_errors"]["value"]

    def test_xdr_and_fdr10_have_their_capacity(self) -> None:
        for speed, gigabits in (("xdr", 800), ("fdr10", 40)):
            self.assertEqual(self.last_port(self.start(speed=speed))["capacity"] * 8e-9, gigabits)
            self.doCleanups()

    def test_a_split_port_is_swept_under_either_name(self) -> None:
        for options in ((), ("--device", "smi0")):
            self.assertEqual(self.errors(self.start(*options, split="1")), 7)
            self.doCleanups()

    def test_a_protected_subnet_is_swept_with_its_key(self) -> None:
        self.assertIn("--m-key-file", self.start(m_key=M_KEY).ask("status")["problems"]["sweep"])
        self.doCleanups()
        key = scratch() / "key"
        key.write_text(M_KEY + "\n")
        self.assertEqual(self.errors(self.start("--m-key-file", key, m_key=M_KEY)), 7)

    def test_a_redirection_is_followed_but_not_in_a_circle(self) -> None:
        for queue_pair, errors in (("9", 7), ("1", None)):
            self.assertEqual(self.errors(self.start(redirect=queue_pair)), errors)
            self.doCleanups()

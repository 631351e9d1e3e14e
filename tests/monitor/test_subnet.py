"""
A simulated fat tree. ibsim carries no job traffic, so the jobs here are only placed on its nodes:
real MPI ranks run under its hosts' names and talk over loopback, and the publisher claims its LIDs.
"""

import itertools
import re
import signal
import unittest

from simulator import Simulator, fat_tree, lids_of
from support import RC, READ, SHM, UDP, Job, Publisher, eventually, only

BASIC = {
    "symbol_errors": "SymbolErrorCounter", "link_recoveries": "LinkErrorRecoveryCounter",
    "link_downed": "LinkDownedCounter", "rx_errors": "PortRcvErrors", "remote_errors": "PortRcvRemotePhysicalErrors",
    "relay_errors": "PortRcvSwitchRelayErrors", "tx_discards": "PortXmitDiscards",
    "tx_constraint_errors": "PortXmitConstraintErrors", "rx_constraint_errors": "PortRcvConstraintErrors",
    "integrity_errors": "LocalLinkIntegrityErrors", "buffer_overruns": "ExcessiveBufferOverrunErrors",
    "vl15_dropped": "VL15Dropped", "tx_wait": "PortXmitWait",
}
WIDE = {"tx_bytes": "PortXmitData", "rx_bytes": "PortRcvData", "tx_packets": "PortXmitPkts", "rx_packets": "PortRcvPkts"}


class Subnet(unittest.TestCase):
    def start(self, *options, narrow=()):
        self.simulator = Simulator(self.addCleanup, fat_tree(4, 3, narrow))
        self.monitor = self.simulator.monitor(*options)
        self.lids = lids_of(self.monitor)

    def hops(self, source, target):
        return self.monitor.ask("route", from_=source, to=target)["hops"]

    def jobs_on(self, port):
        return self.monitor.ask("link", port=port["id"])["jobs"]

    def test_routes_equal_ibtracerts(self):
        self.start()
        self.assertEqual(len(self.lids), 16)
        pairs = list(itertools.permutations(self.lids, 2))
        listing = self.simulator.folder / "pairs"
        listing.write_text("".join(f"{self.lids[a]} {self.lids[b]}\n" for a, b in pairs))
        traces = self.simulator.tool("ibtracert", "--ports-file", listing).split("From ")[1:]
        self.assertEqual(len(traces), 240)
        for (source, target), trace in zip(pairs, traces):
            theirs = [(int(out), f"{name} port {entry}") for out, entry, name in re.findall(r'^\[(\d+)\] -> .*\[(\d+)\] lid .*"(.*)"', trace, re.M)]
            self.assertEqual([(hop["number"], hop["peer"]["name"]) for hop in self.hops(source, target)], theirs)

    def test_counters_equal_perfquerys(self):
        self.start()
        # Queries count as traffic too, so the monitor's values lie between two of perfquery's.
        for port in (self.hops("node16", "node2")[at] for at in (0, 2)):
            node = port["name"].partition(" port")[0]
            for value, name in enumerate(BASIC.values(), 1):
                self.simulator.set_counter(node, port["number"], f"PortCounters.{name}", value)
            for value, name in enumerate(WIDE.values(), 1):
                self.simulator.set_counter(node, port["number"], f"PortCountersExtended.{name}", value << 40)
            before = self.simulator.perfquery("-x", port["lid"], port["number"])
            sweeps = set()
            eventually(lambda: sweeps.add(self.monitor.ask("status")["subnet"]["swept_at"]) or len(sweeps) > 2)
            ours = self.monitor.ask("link", port=port["id"])["ends"][0]["counters"]
            after = self.simulator.perfquery("-x", port["lid"], port["number"])
            basic = self.simulator.perfquery(port["lid"], port["number"])
            self.assertEqual([ours[name]["value"] for name in BASIC], [basic[name] for name in BASIC.values()])
            self.assertEqual([ours[name]["value"] for name in BASIC], list(range(1, 14)))
            for name, theirs in WIDE.items():
                unit = 4 if name.endswith("bytes") else 1
                self.assertTrue(1 << 40 <= before[theirs] <= ours[name]["value"] / unit <= after[theirs], name)
        self.assertEqual(self.monitor.metrics().count("onload_port_info{"), 96)

    def test_traffic_between_lids_is_laid_on_its_route_in_its_direction(self):
        self.start()
        job = Publisher(self.addCleanup, "1").send(1000, RC, 5, "x", (self.lids["node3"], self.lids["node14"]))
        job.do("tx", READ, 70)
        for link in (SHM, UDP):
            job.send(9, link, 6, "node9")
        expected = {hop["id"]: 1000 for hop in self.hops("node3", "node14")} | {hop["id"]: 70 for hop in self.hops("node14", "node3")}
        eventually(lambda: only(self.monitor.ask("jobs")["jobs"], tx_bytes=1088))
        self.assertEqual({port["id"]: port["job_bytes"] for port in self.monitor.ask("job", job="root/1")["ports"]}, expected)
        crossing = only(self.jobs_on(self.hops("node3", "node14")[0]), id="1", out_bytes=1000, in_bytes=70)
        self.assertEqual([(pair["from_rank"], pair["to_rank"]) for pair in crossing["pairs"]], [(0, 5), (5, 0)])

    def test_faults_name_the_port_and_the_mpi_jobs_routed_over_it(self):
        self.start("--ipoib")
        jobs = [Job(self.addCleanup, "openmpi5", 2, [10, 100000, "hold"], hosts, env={"SLURM_JOB_ID": name, "FI_ONLOAD_LINKS": "udp"})
                for name, hosts in (("far", ["node3", "node16"]), ("near", ["node5", "node6"]))]
        for job in jobs:
            job.ready()
        route = self.hops("node3", "node16")
        eventually(lambda: only(self.jobs_on(route[2]), id="far", out_bytes=1000000))
        eventually(lambda: only(self.jobs_on(self.hops("node6", "node5")[0]), id="near", out_bytes=2000000))

        def node_of(port):
            return port["name"].partition(" port")[0]

        self.simulator.set_counter(node_of(route[1]), route[1]["number"], "PortCounters.SymbolErrorCounter", 25)
        alert = self.monitor.alert(kind="errors", port=route[1]["id"], value=25)
        self.assertIn(route[1]["name"], alert["text"])
        self.assertEqual([job["id"] for job in alert["jobs"]], ["far"])

        # The subnet manager goes around the cut before the monitor can notice it.
        self.monitor.send_signal(signal.SIGSTOP)
        self.simulator.command(f'Unlink "{node_of(route[2])}"[{route[2]["number"]}]')
        self.simulator.route()
        # A real port counts this by itself, and that is what prompts a discovery.
        self.simulator.set_counter(node_of(route[2]), route[2]["number"], "PortCounters.LinkDownedCounter", 1)
        self.monitor.send_signal(signal.SIGCONT)
        alert = self.monitor.alert(kind="link_down")
        self.assertIn(route[2]["name"], alert["text"])
        self.assertEqual([job["id"] for job in alert["jobs"]], ["far"])
        eventually(lambda: self.monitor.ask("route", from_="node3", to="node16")["arrives"])
        self.assertEqual(self.jobs_on(route[2]), [])

        self.simulator.command(f'ReLink "{node_of(route[2])}"[{route[2]["number"]}]')
        self.simulator.route()
        self.simulator.set_counter(node_of(route[2]), route[2]["number"], "PortCounters.LinkDownedCounter", 2)
        eventually(lambda: only(self.monitor.ask("alerts")["past"], kind="link_down"))

    def test_a_cut_that_no_counter_shows_is_found_by_the_next_discovery(self):
        self.start("--discover-interval", "1s")
        self.simulator.command('Unlink "core4"[4]')
        self.assertIn("core4 port 4", self.monitor.alert(kind="link_down")["text"])

    def test_an_unreachable_switch_is_unknown_and_a_narrow_link_is_named(self):
        self.start(narrow=["node7"])
        self.assertRegex(self.monitor.alert(kind="link_narrow")["text"], "node7 .* 1 of 4 lanes")
        port = self.hops("node16", "node15")[1]
        self.simulator.command('Unlink "leaf8"')
        self.assertIn("leaf8", self.monitor.alert(kind="unreachable")["text"])
        end = eventually(lambda: only(self.monitor.ask("link", port=port["id"])["ends"], id=port["id"], state="unknown"))
        self.assertEqual({counter["value"] for counter in end["counters"].values()} | {end["tx_rate"], end["load"]}, {None})
        self.assertNotIn(f'port="{port["id"]}",counter', self.monitor.metrics())
        self.assertFalse(self.monitor.ask("route", from_="node1", to="node16")["arrives"])

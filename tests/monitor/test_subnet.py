"""
A simulated fat tree. ibsim carries no job traffic, so the jobs here are only placed on its nodes:
real MPI ranks run under its hosts' names and talk over loopback, and the publisher claims its LIDs.
"""

import itertools
import re
import unittest

from simulator import Simulator, fat_tree, lids_of, node_of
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
            node = node_of(port)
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

        self.simulator.set_counter(node_of(route[1]), route[1]["number"], "PortCounters.SymbolErrorCounter", 25)
        alert = self.monitor.alert(kind="errors", port=route[1]["id"], value=25)
        self.assertIn(route[1]["name"], alert["text"])
        self.assertEqual([job["id"] for job in alert["jobs"]], ["far"])

        alert = self.simulator.pull(self.monitor, route[2])
        self.assertIn(route[2]["name"], alert["text"])
        self.assertEqual([job["id"] for job in alert["jobs"]], ["far"])
        eventually(lambda: self.monitor.ask("route", from_="node3", to="node16")["arrives"])
        self.assertEqual(self.jobs_on(route[2]), [])

        self.simulator.command(f'ReLink "{node_of(route[2])}"[{route[2]["number"]}]')
        self.simulator.route()
        self.simulator.set_counter(node_of(route[2]), route[2]["number"], "PortCounters.LinkDownedCounter", 2)
        eventually(lambda: only(self.monitor.ask("alerts")["past"], kind="link_down"))

    def place(self, name: str, source: str, target: str) -> Publisher:
        job = Publisher(self.addCleanup, name).send(1000, RC, 1, target, (self.lids[source], self.lids[target]))
        eventually(lambda: only(self.monitor.ask("jobs")["jobs"], id=name, tx_bytes=1000))
        return job

    def test_each_of_several_cuts_names_the_job_that_was_on_it(self) -> None:
        self.simulator = Simulator(self.addCleanup, fat_tree(8, 2))
        self.monitor = self.simulator.monitor()
        self.lids = lids_of(self.monitor)
        self.place("moved", "node5", "node30")
        for reroute in (True, False, True):
            alert = self.simulator.pull(self.monitor, self.hops("node5", "node30")[1], reroute)
            self.assertEqual([job["id"] for job in alert["jobs"]], ["moved"])
            if not reroute:
                self.simulator.route()
            eventually(lambda: self.monitor.ask("route", from_="node5", to="node30")["arrives"], 30)

    def test_errors_name_the_jobs_of_their_moment_and_one_that_they_ended(self) -> None:
        self.start()
        self.place("earlier", "node3", "node16").finish()
        failed = self.place("failed", "node3", "node16")
        failed.do("trouble")
        failed.finish()
        self.place("running", "node3", "node16")
        eventually(lambda: sum(bool(job["ended"]) for job in self.monitor.ask("jobs")["jobs"]) == 2)
        port = self.hops("node3", "node16")[1]
        self.simulator.set_counter(node_of(port), port["number"], "PortCounters.SymbolErrorCounter", 25)
        self.monitor.alert(kind="errors")
        self.place("later", "node3", "node16")
        self.assertEqual([job["id"] for job in self.monitor.alert(kind="errors")["jobs"]], ["failed", "running"])

    def test_pulled_cables_and_their_alerts_outlast_a_restart(self) -> None:
        self.start()
        self.place("cut", "node3", "node16")
        ports = [self.hops("node3", "node16")[2], self.hops("node2", "node9")[-1]]
        alerts = [self.simulator.pull(self.monitor, port) for port in ports]
        self.monitor.stop()
        self.monitor = self.simulator.monitor(folder=self.monitor.folder)
        self.assertEqual([link["state"] for link in self.monitor.ask("topology")["links"] if link["alerts"]], ["down", "down"])
        self.assertEqual([only(self.monitor.ask("alerts")["active"], kind="link_down", port=alert["port"]) for alert in alerts], alerts)
        self.assertNotIn("link_down", [alert["kind"] for alert in self.monitor.ask("alerts")["past"]])
        self.monitor.stop()
        self.monitor = self.simulator.monitor("--forget-fabric", folder=self.monitor.folder)
        self.assertEqual((len(self.monitor.ask("topology")["links"]), self.monitor.ask("alerts")["active"]), (46, []))

    def test_names_are_found_as_people_type_them(self) -> None:
        self.start()
        self.assertEqual(self.hops("NODE3 ", " Node16.example.org")[0]["name"], "node3 hca0 port 1")
        self.assertEqual([self.monitor.ask("node", node=name)["name"] for name in ("NODE3 ", " Leaf2")], ["node3", "leaf2"])
        self.assertIn("end is no host", self.monitor.fetch("api/v1/route?from=node3&to=node99")[1])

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

"""Every view, in headless Chromium, reached by its links. Jobs are placed on simulated nodes."""

import itertools
import unittest

from browser import Browser
from simulator import Simulator, fat_tree, lids_of, ring
from support import AWKWARD, AWKWARD_SHOWN, RC, TAGGED, Publisher, eventually, on_host


class Page(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cleanup = cls.addClassCleanup
        cls.simulator = Simulator(cleanup, fat_tree(4, 3, ["node11"]).replace("core4", "<b>core4"))
        cls.monitor = cls.simulator.monitor("--stall-threshold", "50ms", "--interval", "250ms")
        lids = lids_of(cls.monitor)
        hosts = [f"node{number}" for number in (2, 3, 6, 7, 9, 12, 14, 16)]
        cls.ranks = [Publisher(cleanup, "4711", rank, on_host(host), {"SLURM_JOB_NAME": "ocean", "SLURM_NTASKS": "8"})
                     for rank, host in enumerate(hosts)]
        for rank, host in enumerate(hosts):
            for distance in (4, 2, 1):
                peer = (rank + distance) % len(hosts)
                cls.ranks[rank].send((1 << 26) >> distance, RC, peer, hosts[peer], (lids[host], lids[hosts[peer]]))
        cls.ranks[7].do("await", 3, 99)
        cls.uplink = cls.monitor.ask("route", from_="node3", to="node6")["hops"][1]
        cls.simulator.set_counter("leaf2", cls.uplink["number"], "PortCounters.SymbolErrorCounter", 25)
        cls.monitor.alert(kind="errors")
        cls.monitor.alert(kind="stalled")
        cls.browser = Browser(cleanup)

    def tearDown(self):
        self.assertEqual(self.browser.errors(), [])

    def test_the_map_shows_faults_and_routes(self):
        self.browser.open(self.monitor, "fabric")
        self.browser.shows("16 hosts, 20 switches, 48 cables", "has errors: symbol_errors (25)", "4711 (ocean)", "<b>core4")
        self.assertEqual([self.browser.count(f"svg.map {part}") for part in (".vertex", "line", "line[stroke='#d62828']", "line[stroke='#f08c00']")],
                         [36, 48, 1, 1])
        self.browser.photograph("fabric")
        self.browser.type("[name=from]", "node3")
        self.browser.type("[name=to]", "node16\n")
        self.browser.shows("From node3 to node16: 6 cables")
        self.assertEqual(self.browser.count("svg.map line:not(.aside)"), 6)
        self.browser.photograph("route")

    def test_a_link_leads_to_its_job_and_on_to_the_rank_that_waits(self):
        self.browser.open(self.monitor, "fabric")
        self.browser.click("svg.map line[stroke='#d62828']")
        self.browser.shows(self.uplink["name"], "Jobs that cross it", "rank 1 on node3", "symbol errors")
        self.browser.photograph("link")
        self.browser.click("a", "4711")
        self.browser.shows("Job 4711", "8 of 8", "Links that it uses")
        self.assertEqual(self.browser.count("svg.heat rect > title"), 24)
        self.browser.photograph("job")
        self.browser.click("a[href*='rank=7']")
        self.browser.shows("Rank 7", "a tagged receive from rank 3 with tag 99")
        self.browser.photograph("rank")
        self.browser.click("a", "node16")
        self.browser.shows("node16 hca0 port 1", "4711 (ocean)")
        self.browser.photograph("node")

    def test_a_chart_follows_new_traffic_and_shows_the_past(self):
        largest = "return Math.max(0, ...Object.values(Chart.instances)[0].data.datasets[0].data.map(({y}) => y || 0))"
        self.browser.open(self.monitor, "rank", job="root/4711", rank=0)
        self.browser.shows("Rank 0")
        self.ranks[0].do("tx", TAGGED, 1 << 40)
        eventually(lambda: self.browser.run(largest) > 1 << 33)
        self.browser.run("const until = document.querySelector('[type=datetime-local]'); until.value = '2020-01-01T00:00'; until.onchange()")
        eventually(lambda: self.browser.run(largest) == 0)

    def test_lists_show_names_as_text(self):
        Publisher(self.addCleanup, AWKWARD, env={"SLURM_JOB_NAME": AWKWARD}).send(1, host=AWKWARD).finish()
        self.browser.open(self.monitor, "jobs")
        self.browser.shows(AWKWARD_SHOWN, "Ended")
        self.browser.photograph("jobs")
        self.browser.click("a", "<img")
        self.browser.shows(f"Job {AWKWARD_SHOWN}", "Who sends to whom")
        self.assertEqual(self.browser.count("img"), 0)
        self.browser.click("nav a", "Alerts")
        self.browser.shows("Active", "rank 7 of job 4711 on node16 waits", "1 of 4 lanes")
        self.browser.photograph("alerts")
        self.browser.click("nav a", "Nodes")
        self.browser.shows("node13")
        self.browser.photograph("nodes")
        self.browser.type("[type=search]", "node12")
        eventually(lambda: self.browser.count("tbody tr") == 1)

    def test_a_large_fabric_is_grouped(self):
        monitor = Simulator(self.addCleanup, fat_tree(6, 3)).monitor(prefix=["unprivileged"])
        self.browser.open(monitor, "fabric")
        self.browser.shows("54 hosts, 45 switches")
        self.assertEqual(self.browser.count(".vertex"), 6 * 3 + 1)
        self.browser.click(".vertex", "9 hosts")
        self.assertEqual(self.browser.count(".vertex"), 5 * 3 + 1 + 9 + 3 + 3)
        self.browser.driver.get("about:blank")

    def test_a_fabric_that_is_no_tree_is_drawn_and_coloured_by_load(self):
        simulator = Simulator(self.addCleanup, ring(7))
        self.browser.open(simulator.monitor(prefix=["unprivileged"]), "fabric")
        self.browser.shows("7 hosts, 7 switches")
        heights = self.browser.run("return [...document.querySelectorAll('.switch')].map((each) => each.getBoundingClientRect().top)")
        self.assertGreater(len(set(heights)), 3)
        words = itertools.count(1 << 40, 1 << 40)

        def is_full():
            simulator.set_counter("switch3", 2, "PortCountersExtended.PortXmitData", next(words))
            return self.browser.count("line[stroke='rgb(11, 63, 168)']") == 1
        eventually(is_full)
        self.browser.photograph("ring")
        self.browser.driver.get("about:blank")

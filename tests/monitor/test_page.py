"""Every view, in headless Chromium, reached by its links. Jobs are placed on simulated nodes."""

import http.server
import itertools
import re
import signal
import threading
import unittest

from selenium.webdriver import ActionChains

from browser import Browser
from simulator import Simulator, fat_tree, lids_of, node_of, ring
from support import AWKWARD, AWKWARD_SHOWN, RC, TAGGED, Monitor, Publisher, eventually, on_host, only

TOKEN = "a-token-of-some-length"
OPEN_MPI_BARRIER = 0xfffffff0


class BadGateway(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_error(502)

    def log_message(self, *arguments: object) -> None:
        """The suite's output is for results."""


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
        cls.ranks[1].do("await", 0, OPEN_MPI_BARRIER)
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
        self.browser.shows("waiting for the other ranks in a barrier")
        self.assertEqual([row[0] for row in self.browser.rows("Ranks")], list("70234561"))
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

    def test_filters_find_switches_and_say_when_nothing_matches(self) -> None:
        self.browser.open(self.monitor, "jobs")
        self.browser.shows("4711")
        self.browser.type("[type=search]", "no such job")
        self.browser.shows("No running job matches")
        self.browser.open(self.monitor, "nodes")
        self.browser.shows("node13")
        self.browser.type("[type=search]", " LEAF7 ")
        eventually(lambda: self.browser.count("tbody tr") == 1)
        self.browser.click("a", "leaf7")
        self.browser.shows("leaf7 port 4")

    def test_an_alert_links_to_its_rank_and_the_focus_outlasts_a_refresh(self) -> None:
        self.browser.open(self.monitor, "alerts")
        self.browser.shows("rank 7 of job 4711")
        self.browser.run("(window.first = document.querySelector('main a[href*=\"rank=7\"]')).focus()")
        eventually(lambda: not self.browser.run("return window.first.isConnected"))
        self.assertIn("rank 7 of job", self.browser.run("return document.activeElement.closest('a')?.textContent ?? ''"))
        ActionChains(self.browser.driver).send_keys("\n").perform()
        self.browser.shows("Rank 7", "a tagged receive from rank 3 with tag 99")

    def test_a_chart_keeps_the_monitors_time(self) -> None:
        fast = self.browser.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {
            "source": "const realNow = Date.now; Date.now = () => realNow() + 180000"})
        self.addCleanup(self.browser.driver.get, "about:blank")
        self.addCleanup(self.browser.driver.execute_cdp_cmd, "Page.removeScriptToEvaluateOnNewDocument", fast)
        self.browser.driver.get("about:blank")
        self.browser.open(self.monitor, "job", job="root/4711")
        self.browser.shows("Job 4711")
        self.assertGreater(self.browser.run("return Object.values(Chart.instances)[0].data.datasets[0].data.length"), 0)

    def test_all_pairs_of_a_link_are_reached_by_pages_or_a_filter(self) -> None:
        lids = lids_of(self.monitor)
        for host, far, rank in (("node1", "node4", 0), ("node4", "node1", 1)):
            process = Publisher(self.addCleanup, "all", rank, on_host(host))
            for peer in range(2 + rank, 244, 2):
                process.send(1000, RC, peer, far, (lids[host], lids[far]))
        title = "Ranks that cross it"
        self.browser.open(self.monitor, "link", port=self.monitor.ask("route", from_="node1", to="node4")["hops"][0]["id"])
        self.browser.shows("1 to 200 of 242")
        pairs = self.browser.rows(title)
        self.browser.control(title, "button[.='Next']").click()
        eventually(lambda: len(self.browser.rows(title)) == 42)
        self.assertEqual(len({tuple(row.split("\t")[1:3]) for row in pairs + self.browser.rows(title)}), 242)
        self.browser.control(title, "input").send_keys("rank 1 on node4")
        eventually(lambda: len(self.browser.rows(title)) == 121)
        self.browser.control(title, "input").send_keys(" nowhere")
        self.browser.shows("Nothing matches the filter")

    def test_all_ranks_of_a_large_job_are_reached_by_pages_or_a_filter(self) -> None:
        monitor = Monitor(self.addCleanup, "--interval", "250ms", prefix=["unprivileged"])
        self.addCleanup(self.browser.driver.get, "about:blank")
        # Processes without a rank's number count apart.
        process = Publisher(self.addCleanup, env={"SLURM_JOB_ID": "large"}, prefix=["unprivileged"])
        self.addCleanup(lambda: eventually(lambda: only(self.monitor.ask("jobs")["jobs"], id="large", running=0)))
        self.addCleanup(process.stop)
        for _ in range(210):
            last = process.do("fork")
            process.do("endpoint", 0)
        eventually(lambda: only(monitor.ask("jobs")["jobs"], running=210))
        self.browser.open(monitor, "job", job="nobody/large")
        self.browser.shows("1 to 200 of 210")
        self.browser.control("Ranks", "button[.='Next']").click()
        self.assertEqual(len(self.browser.rows("Ranks")), 10)
        self.browser.control("Ranks", "input").send_keys(f"pid {last}")
        self.assertEqual([row.split("\t")[0] for row in self.browser.rows("Ranks")], [f"PID {last}"])

    def expect_failed_requests(self) -> None:
        self.browser.driver.get("about:blank")
        self.assertEqual([error for error in self.browser.errors() if "Failed to load resource" not in error], [])

    def test_a_monitor_that_is_stopped_or_gone_is_said_to_be_unreachable(self) -> None:
        monitor = Monitor(self.addCleanup, prefix=["unprivileged"])
        Publisher(self.addCleanup, "green", prefix=["unprivileged"]).send(1)
        self.browser.open(monitor, "jobs")
        self.browser.shows("green")
        monitor.send_signal(signal.SIGSTOP)
        eventually(lambda: re.search(r"cannot be reached: it does not answer\. What is shown is [\d.]+ s old", self.browser.text()), 20)
        self.assertEqual(self.browser.count("main.stale"), 1)
        monitor.send_signal(signal.SIGCONT)
        eventually(lambda: not self.browser.count("main.stale") and "cannot be reached" not in self.browser.text())
        monitor.stop()
        self.browser.shows("cannot be reached: the connection failed", " old.")

        host, port = monitor.address.split(":")
        with http.server.ThreadingHTTPServer((host, int(port)), BadGateway) as proxy:
            threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
            self.addCleanup(proxy.shutdown)
            self.browser.shows("cannot be reached", "status 502", " old.")
            self.expect_failed_requests()

    def test_a_token_in_curly_quotes_is_refused_and_asked_for_again(self) -> None:
        monitor = Monitor(self.addCleanup, token=TOKEN, prefix=["unprivileged"])
        self.browser.open(monitor, "jobs")
        self.browser.shows("needs its token")
        self.browser.type("#token", f"\u201c{TOKEN}\u201d\n")
        self.browser.shows("That token was refused", "needs its token")
        self.browser.driver.refresh()
        self.browser.shows("That token was refused", "needs its token")
        self.browser.type("#token", f"{TOKEN}\n")
        self.browser.shows("No job is running")
        self.assertNotIn("token", self.browser.text())
        self.expect_failed_requests()

    def test_a_large_fabric_is_grouped(self):
        simulator = Simulator(self.addCleanup, fat_tree(6, 3))
        monitor = simulator.monitor(prefix=["unprivileged"])
        self.browser.open(monitor, "fabric")
        self.browser.shows("54 hosts, 45 switches")
        self.assertEqual(self.browser.count(".vertex"), 6 * 3 + 1)
        self.browser.click(".vertex", "9 hosts")
        self.assertEqual(self.browser.count(".vertex"), 5 * 3 + 1 + 9 + 3 + 3)

        # A line that is marked has the colour of the route's own cable, not of one beside it.
        uplink = monitor.ask("route", from_="node1", to="node54")["hops"][1]
        simulator.set_counter(node_of(uplink), 4 + uplink["number"] % 3, "PortCounters.SymbolErrorCounter", 25)
        eventually(lambda: self.browser.count("line[stroke='#d62828']") == 1)
        self.browser.type("[name=from]", "NODE1 ")
        self.browser.type("[name=to]", "node54\n")
        self.browser.shows("to node54: 6 cables", "has errors")
        self.assertEqual([self.browser.count(f"line:not(.aside){colour}") for colour in ("", "[stroke='#d62828']")], [6, 0])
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

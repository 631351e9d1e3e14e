"""A monitor for each of two nodes, Debian's Prometheus with the shipped files, and a third that sweeps."""

import json
import os
import pathlib
import re
import shutil
import subprocess
import time
import unittest

from browser import Browser
from simulator import Simulator, fat_tree, lids_of
from support import (AWKWARD, AWKWARD_SHOWN, RC, TAGGED, WATCHDOG, Monitor, Process, Publisher, as_nobody, eventually, on_host,
                     only, opener, output_of, scratch)

TOKEN = "one-token-for-the-cluster"
PROMETHEUS = "127.0.0.1:9090"


def make_node(cleanup, host, number):
    """Namespaces joined to ours by a cable. Returns the start of a command for them, and their address."""
    holder = Process(cleanup, [*on_host(host), "unshare", "--net", "--pid", "--mount-proc", "--fork", "sh", "-c", "echo; exec sleep inf"],
                     stdout=subprocess.PIPE)
    holder.stdout.readline()
    inside = pathlib.Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().strip()
    enter = ["nsenter", "--target", inside, "--net", "--pid", "--mount", "--uts"]
    output_of("ip", "-batch", "-", input=f"link add {host} up type veth peer name cable netns {inside}\n"
                                         f"address add 10.77.{number}.1/24 dev {host}\n")
    output_of(*enter, "ip", "-batch", "-", input=f"link set cable up\naddress add 10.77.{number}.2/24 dev cable\n")
    return enter, f"10.77.{number}.2"


def start_prometheus(cleanup, monitors):
    folder = scratch()
    shipped = pathlib.Path(os.environ["ONLOAD_PREFIX"], "share/onload-monitor")
    shutil.copy(shipped / "onload-rules.yml", folder)
    (folder / "prometheus.yml").write_text("global: {evaluation_interval: 200ms}\n" + re.sub(
        "scrape_interval: .*", "scrape_interval: 1s", (shipped / "prometheus.yml").read_text()))
    (folder / "onload-token").write_text(TOKEN)
    (folder / "onload-targets.yml").write_text(json.dumps([{"targets": [each.address for each in monitors]}]))
    subprocess.run(["promtool", "check", "config", folder / "prometheus.yml"], check=True, stdout=subprocess.DEVNULL)
    return Process(cleanup, ["prometheus", f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data",
                             f"--web.listen-address={PROMETHEUS}", "--log.level=error"])


class Cluster(unittest.TestCase):
    def test_the_sweeper_joins_every_nodes_jobs_with_its_routes(self):
        simulator = Simulator(self.addCleanup, fat_tree(4, 2))
        head = simulator.monitor("--prometheus", f"http://{PROMETHEUS}/", token=TOKEN, prefix=["unprivileged"])
        lids = lids_of(head)
        self.assertIn("Prometheus", eventually(lambda: head.ask("status")["problems"]["cluster"]))

        monitors, ranks = [], []
        for number, (host, far) in enumerate((("node2", "node7"), ("node7", "node2"))):
            enter, address = make_node(self.addCleanup, host, number)
            monitors.append(Monitor(self.addCleanup, "--stall-threshold", "50ms", token=TOKEN, prefix=enter, host=address))
            for rank in range(3 * number, 3 * number + 3):
                ranks.append(Publisher(self.addCleanup, AWKWARD, rank, enter))
                for peer in range(3 - 3 * number, 6 - 3 * number):
                    ranks[-1].send(1000 * (1 + number), RC, peer, far, (lids[host], lids[far]))
        # A node that is scraped twice must still count once.
        monitors.append(Monitor(self.addCleanup, token=TOKEN, prefix=enter, host=address, stderr=subprocess.DEVNULL))
        prometheus = start_prometheus(self.addCleanup, [head, *monitors])
        browser = Browser(self.addCleanup)
        ranks[5].do("await", 0, 99)
        self.assertEqual(head.ask("jobs")["jobs"], [], "the sweeper can learn of the job only from Prometheus")
        key = f"root/{AWKWARD_SHOWN}"

        job = eventually(lambda: only([head.ask("job", job=key, scope="cluster")], tx_bytes=27000, running=6))
        self.assertEqual(job["matrix"], {"unit": "node", "labels": ["node2", "node7"], "bytes": [[0, 9000], [18000, 0]]})
        self.assertEqual(monitors[0].metrics().count("\nonload_pair_bytes_total{"), 1, "nine pairs of ranks are one of nodes")
        uplink = head.ask("route", from_="node2", to="node7")["hops"][1]
        eventually(lambda: only(head.ask("link", port=uplink["id"], scope="cluster")["jobs"], key=key, out_bytes=9000))

        simulator.set_counter("leaf1", uplink["number"], "PortCounters.PortRcvErrors", 3)
        self.assertEqual([job["key"] for job in head.alert(kind="errors")["jobs"]], [key])
        eventually(lambda: only(head.ask("alerts", scope="cluster")["active"], kind="stalled", monitor="node7"))
        eventually(lambda: {(alert["labels"]["alertname"], alert["labels"].get("job_id"))
                            for alert in json.load(opener.open(f"http://{PROMETHEUS}/api/v1/alerts"))["data"]["alerts"]}
                   >= {("OnloadLinkFault", AWKWARD_SHOWN), ("OnloadRankInTrouble", AWKWARD_SHOWN)})

        def has_rates():
            ranks[0].do("tx", TAGGED, 1000)
            now = time.time()
            points = head.ask("history", series="job", subject=key, scope="cluster", from_=now - 60, to=now)["points"]
            return any(point[1] for point in points) and head.ask("job", job=key, scope="cluster")["tx_rate"]
        eventually(has_rates)

        # Without a token, a user sees only their own part of the cluster too.
        open_head = Monitor(self.addCleanup, "--prometheus", f"http://{PROMETHEUS}/", stderr=subprocess.DEVNULL)

        def visible() -> list[bool]:
            answers = [open_head.ask(route, scope="cluster") for route in ("jobs", "alerts", "nodes")]
            return ["DROP TABLE" in str(answer) for answer in answers] + [
                bool(open_head.ask("history", series="node", subject="node2", scope="cluster", from_=time.time() - 60)["points"])]
        eventually(lambda: all(visible()))
        with as_nobody():
            self.assertEqual(visible(), [False] * 4)
        open_head.stop()

        browser.open(head, "job", job=key)
        browser.shows("needs its token")
        browser.type("#token", TOKEN + "\n")
        browser.shows("the cluster", "node2", "node7", "3 running", "rank 5 of job", uplink["name"])
        browser.photograph("cluster")

        def states() -> list[str]:
            return [row.split("\t")[2].split()[0] for row in browser.rows("Ranks")]
        eventually(lambda: states() == ["stalled", "running"])
        for monitor in monitors[1:]:
            monitor.stop()
        eventually(lambda: states() == ["running", "unknown"])
        job = head.ask("job", job=key, scope="cluster")
        self.assertEqual((job["unknown"], job["running"], job["ended"], job["ranks"][1]["tx_bytes"]), (True, 3, None, 18000))
        self.assertAlmostEqual(job["started"], time.time(), delta=3 * WATCHDOG)
        prometheus.stop()
        eventually(lambda: states() == ["unknown", "unknown"] and "the cluster's jobs are as they were" in browser.text())

"""A real MPI job on the software ConnectX, whose adapters have the LIDs of a simulated subnet's hosts."""

import unittest

from browser import Browser
from simulator import Simulator, fat_tree, lids_of
from support import Job, Monitor, eventually, only, output_of

HOSTS = ["node3", "node14"]
MESSAGES, BYTES = 10, 100000
# What an MPI may send of its own accord.
OVERHEAD = 4096


class ConnectX(unittest.TestCase):
    def test_an_mpi_jobs_bytes_lie_on_its_routes_and_a_cut_names_it(self) -> None:
        simulator = Simulator(self.addCleanup, fat_tree(4, 3))
        monitor = simulator.monitor()
        lids = lids_of(monitor)
        for host in HOSTS:
            output_of("connectx", "add", f"{host}/mlx5_0", f"lid={lids[host]}")
        # Open MPI's memory patcher would overwrite the mmap of the software ConnectX's shim.
        env = {"SLURM_JOB_ID": "1", "FI_ONLOAD_LINKS": "rc"}
        Job(self.addCleanup, "openmpi5", 2, [MESSAGES, BYTES, "hold"], HOSTS, env=env).ready()
        routes = [monitor.ask("route", from_=source, to=target)["hops"] for source, target in (HOSTS, HOSTS[::-1])]
        expected = {hop["id"]: (1 + rank) * MESSAGES * BYTES for rank, route in enumerate(routes) for hop in route}

        def is_joined() -> bool:
            job = monitor.ask("job", job="root/1")
            self.assertEqual(({port["id"] for port in job["ports"]}, list(job["links"])), (set(expected), ["rc"]))
            return all(0 <= port["job_bytes"] - expected[port["id"]] < OVERHEAD for port in job["ports"])
        eventually(is_joined)
        self.assertEqual(len(expected), 12)
        pair = only(only(monitor.ask("link", port=routes[0][2]["id"])["jobs"], id="1")["pairs"], out=True)
        self.assertEqual([pair[name] for name in ("from_rank", "from_host", "to_rank", "to_host")], [0, HOSTS[0], 1, HOSTS[1]])
        self.assertEqual(sorted(only(simulator.pull(monitor, routes[0][2])["jobs"], id="1")["hosts"]), sorted(HOSTS))

    def test_rails_collectives_and_a_worse_path_are_shown_everywhere(self) -> None:
        hosts = ["left", "right"]
        for host in hosts:
            output_of("connectx", "add", f"{host}/mlx5_0")
        monitor = Monitor(self.addCleanup, "--interval", "250ms")
        Job(self.addCleanup, "openmpi5", 2, [MESSAGES, BYTES, "beat"], hosts, options=["--collectives"],
            env={"SLURM_JOB_ID": "2", "FI_ONLOAD_LINKS": "rc,udp"}).ready()

        def job() -> dict:
            return monitor.ask("job", job="root/2")
        eventually(lambda: job()["collectives"] > 10)
        for host in hosts:
            self.assertGreaterEqual(job()["rails"][host]["mlx5_0:1"], 3 * MESSAGES * BYTES)
        self.assertEqual((job()["displaced_peers"], monitor.ask("alerts")["active"]), (0, []))

        output_of("connectx", "set", "left/mlx5_0", "down")
        self.assertEqual(only(monitor.alert(kind="worse_path")["jobs"], id="2")["user"], "root")
        eventually(lambda: job()["fallbacks"]["fail_over"] >= 2 and "udp" in job()["links"])
        self.assertGreaterEqual(job()["rails"]["left"]["mlx5_0:1"], 3 * MESSAGES * BYTES)
        for series in ('rail_bytes_total{.*rail="mlx5_0:1"', "collectives_total{", "displaced_peers{"):
            self.assertRegex(monitor.metrics(), f"onload_job_{series}.*}} [1-9]")
        self.assertRegex(output_of("onload-top", "--once"), "mlx5_0:1 .* on a worse path")
        browser = Browser(self.addCleanup)
        browser.open(monitor, "job", job="root/2")
        browser.shows("Collectives", "Peers on a worse path", "fail over", "mlx5_0:1")
        self.assertEqual(browser.errors(), [])

        output_of("connectx", "set", "left/mlx5_0", "up")
        eventually(lambda: job()["fallbacks"]["return"] and not monitor.ask("alerts")["active"])

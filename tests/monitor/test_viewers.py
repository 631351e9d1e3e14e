"""Without a token, a client sees only the jobs that its user could see with onload-top."""

import signal
import socket
import unittest

from support import RC, TAGGED, Monitor, Publisher, as_nobody, eventually, mock_port, only, scratch

HOST = socket.gethostname()
PORT = f"{HOST}/mlx5_0/1"


class Viewers(unittest.TestCase):
    def everything(self, monitor: Monitor) -> str:
        paths = ["status", "jobs", "nodes", f"node?node={HOST}", f"link?port={PORT}", "topology", "alerts"]
        answers = [monitor.fetch(path) for path in ("metrics", *(f"api/v1/{path}" for path in paths))]
        self.assertEqual({status for status, _ in answers}, {200})
        return "".join(body for _, body in answers)

    def peak(self, monitor: Monitor, series: str, subject: str) -> float:
        return max((point[1] or 0 for point in monitor.ask("history", series=series, subject=subject)["points"]), default=0)

    def check(self, monitor: Monitor) -> None:
        self.assertIn("secret", self.everything(monitor))
        self.assertGreater(self.peak(monitor, "node", HOST), 1 << 30)
        with as_nobody():
            self.assertNotIn("secret", self.everything(monitor))
            self.assertEqual(monitor.ask("job", job="nobody/mine")["id"], "mine")
            for route in ("job", "rank"):
                self.assertEqual(monitor.fetch(f"api/v1/{route}?job=root/secret&rank=0"),
                                 monitor.fetch(f"api/v1/{route}?job=root/absent&rank=0"))
            for route in ("jobs", "alerts"):
                self.assertEqual(monitor.ask(route, find="secret")["page"]["total"], 0)
            self.assertEqual([self.peak(monitor, "job", "root/secret"), self.peak(monitor, "rank", "root/secret/0")], [0, 0])
            self.assertTrue(0 < self.peak(monitor, "node", HOST) < 1 << 30)
            alerts = monitor.ask("alerts")
            self.assertEqual(sorted((alert["kind"], [job["id"] for job in alert["jobs"]]) for alert in alerts["active"] + alerts["past"]),
                             [("link_down", ["mine"]), ("stalled", ["mine"])])
            self.assertEqual(monitor.ask("status")["alerts"], len(alerts["active"]))

    def test_other_users_jobs_are_in_no_answer_while_they_run_or_afterwards(self) -> None:
        folder = scratch()
        mock_port(folder, {"state": "4: ACTIVE"})
        monitor = Monitor(self.addCleanup, "--stall-threshold", "50ms", folder=folder)
        jobs = [Publisher(self.addCleanup, name, prefix=prefix).send(0, RC, device="mlx5_0")
                for name, prefix in (("secret", []), ("mine", ["unprivileged"]))]
        eventually(lambda: monitor.ask("history", series="job", subject="nobody/mine")["points"])
        for job, size in zip(jobs, (1 << 40, 100)):
            job.do("tx", TAGGED, size)
            job.do("await", 1, 7)
        eventually(lambda: len(monitor.ask("alerts")["active"]) == 2 and self.peak(monitor, "job", "nobody/mine"))
        mock_port(folder, {"state": "1: DOWN"})
        monitor.alert(kind="link_down")
        self.check(monitor)

        mock_port(folder, {"state": "4: ACTIVE"})
        for job in jobs:
            job.finish()
        monitor.stop(signal.SIGTERM)
        self.check(Monitor(self.addCleanup, folder=folder))

    def test_a_token_shows_all_and_ipv6_tells_users_apart_too(self) -> None:
        Publisher(self.addCleanup, "secret").send(1)
        with_token = Monitor(self.addCleanup, token="a-token-of-some-length")
        with as_nobody():
            only(with_token.ask("jobs")["jobs"], id="secret")
        with_token.stop()
        monitor = Monitor(self.addCleanup, host="[::1]")
        only(monitor.ask("jobs")["jobs"], id="secret")
        with as_nobody():
            self.assertEqual(monitor.ask("jobs")["jobs"], [])

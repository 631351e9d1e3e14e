"""What a monitor still knows after a restart, and of a history that an earlier release wrote."""

import contextlib
import json
import pathlib
import signal
import sqlite3
import unittest

from support import RC, TAGGED, Monitor, Publisher, as_nobody, eventually, mock_port, only, scratch

SCHEMA_1 = pathlib.Path(__file__).with_name("history-1.sql").read_text()


class Restart(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = scratch()

    def start(self, *options: str) -> Monitor:
        self.monitor = Monitor(self.addCleanup, *options, folder=self.folder)
        return self.monitor

    def restart(self, *options: str) -> Monitor:
        self.assertEqual(self.monitor.stop(signal.SIGTERM), 0)
        return self.start(*options)

    def counted(self, **fields: object) -> dict:
        return eventually(lambda: only(self.monitor.ask("jobs")["jobs"], **fields))

    def change_history(self, script: str) -> None:
        with contextlib.closing(sqlite3.connect(self.folder / "history.sqlite")) as database:
            database.executescript(script)

    def test_a_job_that_ends_while_a_killed_monitor_is_down_is_one_past_job(self) -> None:
        self.start()
        job = Publisher(self.addCleanup, "1").send(700, rank=3)
        self.counted(tx_bytes=700)
        self.monitor.stop()
        job.finish()
        for monitor in (self.start, self.restart):
            listed = monitor().ask("jobs")
            self.assertEqual((listed["jobs"], [(job["tx_bytes"], job["running"], job["partial"]) for job in listed["past"]]),
                             ([], [(700, 0, True)]))
        self.assertLess(listed["past"][0]["started"], listed["past"][0]["ended"])
        only(self.monitor.ask("rank", job="root/1", rank=0)["peers"], rank=3, tx_bytes=700)

    def test_steps_around_restarts_are_one_job_and_nothing_counts_twice(self) -> None:
        self.start()
        Publisher(self.addCleanup, "1").send(1000).finish()
        started = self.counted(tx_bytes=1000, running=0)["started"]
        self.restart()
        step = Publisher(self.addCleanup, "1").send(200)
        self.counted(tx_bytes=1200)
        self.monitor.stop(signal.SIGTERM)
        step.do("tx", TAGGED, 30)
        self.assertEqual(self.start().ask("jobs")["past"], [])
        self.counted(tx_bytes=1230, running=1, ended=None)
        step.do("tx", TAGGED, 4)
        step.finish()
        self.counted(tx_bytes=1234, running=0)
        job, = self.restart().ask("jobs")["past"]
        self.assertEqual((job["tx_bytes"], job["started"], job["partial"]), (1234, started, False))
        rank = self.monitor.ask("rank", job="root/1", rank=0)
        self.assertEqual([(peer["tx_bytes"], peer["tx_messages"]) for peer in rank["peers"]], [(1234, 4)])
        self.assertEqual([size["from"] for size in rank["sizes"]], [4, 16, 128, 512])

    def test_runs_that_share_a_launchers_id_each_open_their_own(self) -> None:
        self.start()
        for size in (10, 20):
            Publisher(self.addCleanup, env={"PMIX_NAMESPACE": "again", "PMIX_RANK": "0"}).send(size).finish()
            self.counted(tx_bytes=size, running=0)
            self.restart()
        for route in ("job", "rank"):
            self.assertEqual([self.monitor.ask(route, job=job["key"], rank=0, at=job["ended"])["tx_bytes"]
                              for job in self.monitor.ask("jobs")["past"]], [20, 10])

    def test_alerts_go_on_or_are_cleared(self) -> None:
        mock_port(self.folder, {"state": "4: ACTIVE", "counters/symbol_error": 0})
        self.start("--stall-threshold", "50ms")
        jobs = [Publisher(self.addCleanup, name).send(1, RC, device="mlx5_0") for name in ("stays", "goes")]
        for job in jobs:
            job.do("await", 1, 7)
        eventually(lambda: len(self.monitor.ask("alerts")["active"]) == 2)
        mock_port(self.folder, {"state": "1: DOWN", "counters/symbol_error": 3})

        def summary(alerts: list[dict]) -> list[tuple]:
            return sorted((alert["subject"], alert["kind"], alert["raised"], [job["id"] for job in alert["jobs"]]) for alert in alerts)
        eventually(lambda: len(self.monitor.ask("alerts")["active"]) == 4)
        before = summary(self.monitor.ask("alerts")["active"])
        self.monitor.stop()
        jobs[1].finish()
        after = self.start("--stall-threshold", "50ms").ask("alerts")
        self.assertEqual(summary(after["active"] + after["past"]), before)
        self.assertEqual([alert["subject"].split("/")[1] for alert in after["past"]], ["goes"])
        self.assertEqual(self.restart("--forget-fabric", "--stall-threshold", "60min").ask("alerts")["active"], [])

    def test_a_past_jobs_traffic_stays_within_its_span_once_it_is_averaged(self) -> None:
        self.start()
        Publisher(self.addCleanup, "1").send(1000).finish()
        job = self.counted(running=0, tx_bytes=1000)
        self.monitor.stop(signal.SIGTERM)
        # The job now began 52 s into a minute, an hour ago.
        shift = int(job["started"]) % 60 - 52 + 3600
        started, ended = job["started"] - shift, job["ended"] - shift
        self.change_history(f"""
            UPDATE points SET time = time - {shift}000; UPDATE ticks SET time = time - {shift}000;
            UPDATE records SET time = time - {shift}000, full = json_set(full, '$.started', {started});""")
        # Old points are averaged when new ones are written.
        mock_port(self.folder, {"state": "4: ACTIVE"})
        self.start()
        for series, subject in (("job", "root/1"), ("rank", "root/1/0")):
            points = self.monitor.ask("history", series=series, subject=subject, from_=started - 120, to=ended + 1)["points"]
            self.assertTrue(points and all(started <= point[0] <= ended for point in points), (started, ended, points))

    def test_a_history_of_schema_1_opens_whole(self) -> None:
        self.change_history(SCHEMA_1)
        with contextlib.closing(sqlite3.connect(self.folder / "history.sqlite")) as database:
            records = database.execute("SELECT record, brief, full FROM records ORDER BY rowid DESC").fetchall()
        for monitor in (self.start, self.restart):
            self.assertEqual([len(monitor().ask("jobs")["past"]), len(self.monitor.ask("alerts")["past"])], [3, 2])
        for record, brief, full in records:
            if record:
                only(self.monitor.ask("alerts")["past"], text=json.loads(brief)["text"])
                continue
            old = json.loads(full)
            job = self.monitor.ask("job", job=old["key"], at=old["ended"])
            self.assertEqual([job[name] for name in ("tx_bytes", "ranks", "matrix")], [old[name] for name in ("tx_bytes", "ranks", "matrix")])
            only([self.monitor.ask("rank", job=old["key"], at=old["ended"], rank=0)], tx_bytes=old["tx_bytes"], incomplete=True)
        points = self.monitor.ask("history", series="job", subject="root/7", from_=old["started"] - 60, to=old["ended"] + 60)["points"]
        self.assertTrue(any(point[1] for point in points))
        self.assertEqual(self.monitor.ask("jobs", find=" OCEAN")["page"]["total"], 2)
        with as_nobody():
            self.assertEqual([job["id"] for job in self.monitor.ask("jobs")["past"]], ["8"])
            self.assertEqual([(alert["kind"], [job["id"] for job in alert["jobs"]]) for alert in self.monitor.ask("alerts")["past"]],
                             [("link_down", ["8"])])

    def test_past_jobs_come_in_pages_with_a_total(self) -> None:
        self.change_history(SCHEMA_1 + """
            WITH RECURSIVE n(i) AS (VALUES(1) UNION ALL SELECT i + 1 FROM n WHERE i < 250)
            INSERT INTO records SELECT time + i, 0, 'nobody/x' || i, json_set(brief, '$.key', 'nobody/x' || i), full
            FROM n, records WHERE key = 'nobody/8';""")
        pages = [self.start().ask("jobs"), self.monitor.ask("jobs", offset=200)]
        self.assertEqual([(len(page["past"]), page["page"]["total"]) for page in pages], [(200, 253), (53, 253)])
        self.assertEqual(len({(job["key"], job["started"]) for page in pages for job in page["past"]}), 253)
        self.assertEqual([job["key"] for job in self.monitor.ask("jobs", find="x17 ", limit=2)["past"]], ["nobody/x179", "nobody/x178"])

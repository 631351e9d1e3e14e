"""Who is served, what is refused, and the history."""

import contextlib
import signal
import sqlite3
import subprocess
import time
import unittest

from support import TAGGED, WATCHDOG, Monitor, Publisher, eventually, only, scratch

TOKEN = "a-token-of-some-length"


class Server(unittest.TestCase):
    def refuses(self, message, *options):
        result = subprocess.run(["onload-monitor", "--no-sweep", "--listen", "127.0.0.1:0", *options],
                                stderr=subprocess.PIPE, text=True, timeout=WATCHDOG)
        self.assertIn(result.returncode, (1, 2))
        self.assertIn(message, result.stderr)

    def test_it_needs_no_option_and_listens_on_loopback(self):
        home = scratch()
        with subprocess.Popen(["unprivileged", "env", "-u", "XDG_STATE_HOME", f"HOME={home}", "onload-monitor"],
                              stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as monitor:
            line = monitor.stdout.readline()
            monitor.terminate()
        self.assertEqual((line, monitor.returncode), ("onload-monitor: serving http://127.0.0.1:9746/\n", 0))
        self.assertEqual(len(list(home.glob(".local/state/onload-monitor/*.sqlite"))), 1)

    def test_mistakes_in_options_are_named(self):
        short = scratch() / "token"
        short.write_text("short")
        self.refuses("needs --token-file", "--listen", "0.0.0.0:0")
        self.refuses("one word of 16", "--token-file", short)
        self.refuses("one number of 64 bits", "--m-key-file", short)
        self.refuses("ADDRESS:PORT", "--listen", "127.0.0.1:70000")
        self.refuses("--interval must be", "--interval", "0")
        self.refuses("http://", "--prometheus", "nowhere")

    def test_a_token_guards_all_data(self):
        monitor = Monitor(self.addCleanup, token=TOKEN)
        for path in ("metrics", "api/v1/jobs"):
            self.assertEqual(monitor.fetch(path)[0], 200)
            for wrong in ("", "Bearer ", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}x", TOKEN):
                self.assertEqual(monitor.fetch(path, {"Authorization": wrong})[0], 401)

    def test_bad_requests_are_refused(self):
        monitor = Monitor(self.addCleanup)
        for path, status in (("api/v1/nothing", 404), ("api/v1/job?job=%ff%00", 404), ("api/v1/rank?rank=-1", 400),
                             ("api/v1/node", 404), ("api/v1/link?port=x", 404), ("api/v1/route?from=a&to=b", 404),
                             ("api/v1/jobs?offset=-1", 400), ("api/v1/alerts?limit=10001", 400),
                             ("api/v1/jobs?scope=cluster", 404), ("api/v1/jobs?scope=x", 400),
                             ("api/v1/history?series=x", 400), ("api/v1/history?series=job&from=0", 400),
                             ("api/v1/history?series=job&from=nan", 400), ("api/v1/history?series=job&from=9&to=1", 400),
                             ("../web/main.js", 404), ("%2e%2e/web/main.js", 404), ("x" * 20000, 414)):
            self.assertEqual(monitor.fetch(path)[0], status, path[:50])
        self.assertEqual(monitor.fetch("metrics", data=b"")[0], 405)
        self.assertEqual(monitor.fetch("metrics", {"Content-Length": str(1 << 40)})[0], 413)
        self.assertEqual(monitor.fetch("metrics", {"Host": "elsewhere.example"})[0], 403)
        self.assertEqual(monitor.fetch("metrics", {"Host": "localhost:1"})[0], 200)

    def test_history_is_whole_after_a_kill(self):
        monitor = Monitor(self.addCleanup, "--stall-threshold", "50ms")
        Publisher(self.addCleanup, "running").send(1)
        job = Publisher(self.addCleanup, "over").send(0)
        # What was sent before the job's first sample has no rate.
        eventually(lambda: monitor.ask("history", series="job", subject="root/over")["points"])
        job.do("tx", TAGGED, 5000)
        job.do("await", 1, 7)
        monitor.alert(kind="stalled")
        job.finish()
        eventually(lambda: monitor.ask("alerts")["past"])
        points = monitor.ask("history", series="job", subject="root/over")["points"]
        self.refuses("another onload-monitor", "--history", monitor.history)
        monitor.stop()

        again = Monitor(self.addCleanup, folder=monitor.folder)
        self.assertEqual(only(again.ask("jobs")["past"], id="over")["tx_bytes"], 5000)
        self.assertEqual(again.ask("job", job="root/over")["matrix"]["bytes"], [[0, 5000], [0, 0]])
        self.assertIn("from rank 1 with tag 7", again.ask("alerts")["past"][0]["text"])
        self.assertTrue(any(point[1] for point in points))
        self.assertTrue(any(point[1] for point in again.ask("history", series="job", subject="root/over")["points"]))
        with contextlib.closing(sqlite3.connect(again.history)) as database:
            self.assertEqual(database.execute("PRAGMA integrity_check").fetchall(), [("ok",)])

    def prepared_history(self, *statements):
        monitor = Monitor(self.addCleanup)
        monitor.stop(signal.SIGTERM)
        with contextlib.closing(sqlite3.connect(monitor.history)) as database, database:
            for statement in statements:
                database.execute(statement)
        return monitor

    def old_points(self, start, seconds):
        """One a second, of 0 and 10 in turn."""
        times = f"WITH RECURSIVE n(i) AS (VALUES(0) UNION ALL SELECT i + 1 FROM n WHERE i < {seconds - 1})"
        return self.prepared_history(
            f"{times} INSERT INTO ticks SELECT 0, ({start} + i) * 1000, 0 FROM n",
            f"{times} INSERT INTO points SELECT ({start} + i) * 1000, 0, 'old', i % 2 * 10, NULL, NULL, NULL FROM n")

    def test_old_points_are_averaged_by_the_minute(self):
        start = int(time.time()) // 60 * 60 - 7200
        monitor = Monitor(self.addCleanup, folder=self.old_points(start, 120).folder)
        Publisher(self.addCleanup, "1").send(1)
        expected = [[start + offset, 5, None, None, None] for offset in (0, 60)]
        eventually(lambda: monitor.ask("history", series="job", subject="old", from_=start, to=start + 300)["points"] == expected)

    def test_history_is_bounded_and_loses_its_oldest(self):
        start = int(time.time()) - 20000
        monitor = Monitor(self.addCleanup, "--history-size", "128k", folder=self.old_points(start, 20000).folder)
        job = Publisher(self.addCleanup, "1").send(1)
        job.do("tx", TAGGED, 1)
        eventually(lambda: monitor.ask("history", series="job", subject="root/1")["points"])
        points = monitor.ask("history", series="job", subject="old", from_=start)["points"]
        self.assertGreater(points[0][0], start + 10000)
        self.assertGreater(points[-1][0], start + 19900)
        monitor.stop(signal.SIGTERM)
        self.assertLessEqual(monitor.history.stat().st_size, 128 << 10)

    def test_a_foreign_or_newer_file_is_left_alone(self):
        text = scratch() / "text"
        text.write_text("not a database\n" * 100)
        for path, message in ((self.prepared_history("PRAGMA user_version = 3").history, "schema version 3"),
                              (self.prepared_history("PRAGMA application_id = 0").history, "not a history"),
                              (text, "not a history")):
            before = path.read_bytes()
            self.refuses(message, "--history", path)
            self.assertEqual(path.read_bytes(), before)

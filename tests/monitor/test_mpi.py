"""Real MPI jobs on the provider, seen from outside by their unprivileged owner."""

import os
import re
import unittest

from support import WATCHDOG, Job, Monitor, Process, eventually, only, output_of, top

# What an MPI may send of its own accord, to start and to end.
OVERHEAD = 4096


class Mpi(unittest.TestCase):
    def test_a_blocked_process_is_shown_waiting_until_it_wakes(self):
        for progress in ("onload", "caller"):
            for timeout in (-1, 100):
                Process(self.addCleanup, [f"{os.environ['ONLOAD_BUILD']}/tests/monitor/sleeper", timeout],
                        {"SLURM_JOB_ID": f"{progress} {timeout}", "FI_ONLOAD_PROGRESS": progress})
        # Entries that nobody refreshes are believed for 3 s.
        eventually(lambda: {job["id"]: min(job["stalled_seconds"], 3.2) for job in top()["jobs"]}
                   == {"onload -1": 3.2, "caller -1": 3.2, "onload 100": 0, "caller 100": 0})

    def check_volume(self, ranks, messages, size):
        self.assertEqual([rank["rank"] for rank in ranks], [0, 1])
        for rank in ranks:
            peer = only(rank["peers"], rank=1 - rank["rank"])
            self.assertEqual(peer["link"], "shm")
            self.assertAlmostEqual(peer["tx_bytes"] - messages * size * (1 + rank["rank"]), OVERHEAD / 2, delta=OVERHEAD / 2)
            self.assertAlmostEqual(peer["rx_bytes"] - messages * size * (2 - rank["rank"]), OVERHEAD / 2, delta=OVERHEAD / 2)

    def two_jobs(self, hanging, holding):
        monitor = Monitor(self.addCleanup, "--stall-threshold", "100ms", prefix=["unprivileged"])
        jobs = [Job(self.addCleanup, hanging, 2, [100, 30000, "hang"]), Job(self.addCleanup, holding, 2, [7, 1000000, "hold"])]
        for job in jobs:
            job.ready()
        # On a busy machine the first exchanges stall too, and are shown for up to 3 s more.
        eventually(lambda: sum(rank["stalled_seconds"] > 0 for job in top("unprivileged")["jobs"] for rank in job["ranks"]) == 1
                   and re.search("^rank 1 of job .* a tagged receive from rank 0 with tag 99$", monitor.alert(kind="stalled")["text"]))
        hung, held = sorted(top("unprivileged")["jobs"], key=lambda job: job["tx_bytes"])
        self.check_volume(hung["ranks"], 100, 30000)
        self.check_volume(held["ranks"], 7, 1000000)
        waiting = hung["ranks"][1]["waiting"][0]
        self.assertEqual((waiting["rank"], waiting["mpi_tag"]), (0, 99))
        self.assertEqual([rank["stalled_seconds"] for rank in [hung["ranks"][0], *held["ranks"]]], [0, 0, 0])
        eventually(lambda: hung["id"] in output_of("onload-top", "--once") and only(top()["jobs"], id=hung["id"])["ranks"][1]["unexpected_messages"] == 1)

    def test_two_jobs_show_their_bytes_and_open_mpi_its_wrong_tag(self):
        self.two_jobs("openmpi5", "mpich")

    def test_two_jobs_show_their_bytes_and_mpich_its_wrong_tag(self):
        self.two_jobs("mpich", "openmpi5")

    def stuck_job(self, mpi: str, profile: bool, expected: list[str]) -> None:
        monitor = Monitor(self.addCleanup, "--stall-threshold", "100ms")
        Job(self.addCleanup, mpi, 5, [0, 1, "stuck"], profile=profile).ready()

        def is_explained() -> bool:
            alerts = [re.sub(" of job .* waits", "", alert["text"]) for alert in monitor.ask("alerts")["active"]]
            self.assertRegex("\n".join(alerts), "^" + "\n".join(expected) + "$")
            return True
        eventually(is_explained)
        eventually(lambda: re.search("waits .* for a probed message from rank 2 with tag 33", output_of("onload-top", "--once")))

    def test_the_provider_alone_tells_what_blocks_and_lists_the_barrier_last(self) -> None:
        for mpi in ("openmpi5", "mpich"):
            self.stuck_job(mpi, False, [
                "rank 3 for a probed message from rank 2 with tag 33", "rank 4 for a tagged receive from rank 2 with tag 44",
                "rank 0 for the other ranks in a barrier", "rank 1 for the other ranks in a barrier"])
            self.doCleanups()

    def test_the_profiler_names_the_call_that_blocks_even_if_the_mpi_matches_messages_itself(self) -> None:
        for mpi in ["openmpi4"] + ["mpich", "openmpi5"] * bool(os.environ.get("ONLOAD_LONG")):
            self.stuck_job(mpi, True, [
                "rank 3 in MPI_Probe for a probed message from rank 2 with tag 33",
                "rank 4 in MPI_Recv for a tagged receive from rank 2 with tag 44",
                "rank 0 in MPI_Barrier for the other ranks", "rank 1 in MPI_Barrier for the other ranks"])
            self.doCleanups()

    def short_profiled_job(self, mpi):
        """No sample is taken while the job lives: the only one after it is at the monitor's exit."""
        first = Monitor(self.addCleanup, "--interval", "60min")
        self.assertEqual(Job(self.addCleanup, mpi, 2, [20, 50000, "profile"], profile=True).wait(WATCHDOG), 0)
        eventually(lambda: only(first.ask("jobs")["jobs"], tx_bytes=0))
        first.terminate()
        self.assertEqual(first.wait(WATCHDOG), 0)
        monitor = Monitor(self.addCleanup, folder=first.folder)
        job = monitor.ask("job", job=only(monitor.ask("jobs")["past"], name=f"traffic-{mpi}")["key"])
        (_, forward), (back, _) = job["matrix"]["bytes"]
        self.assertEqual((forward // 50000, back // 50000), (20, 40))
        functions = job["mpi"]["functions"]
        self.assertEqual({name: (functions[name]["calls"], functions[name]["bytes"])
                          for name in ("MPI_Sendrecv", "MPI_Send", "MPI_Allreduce", "MPI_Allgather", "MPI_Gather", "MPI_Put")},
                         {"MPI_Sendrecv": (40, 3000000), "MPI_Send": (2, 0), "MPI_Allreduce": (2, 16000),
                          "MPI_Allgather": (2, 16), "MPI_Gather": (2, 4), "MPI_Put": (2, 1600)})
        self.assertEqual({name: group["bytes"] for name, group in job["mpi"]["groups"].items()},
                         {"point_to_point": 3000000, "collective": 16020, "one_sided": 1600, "other": 0})
        self.assertGreater(functions["MPI_Sendrecv"]["seconds"], 0)
        rank = monitor.ask("rank", job=job["key"], rank=1)
        self.assertEqual((only(rank["peers"], rank=0)["tx_bytes"], rank["mpi"]["functions"]["MPI_Sendrecv"]["calls"]), (back, 20))

    def test_a_job_shorter_than_a_sample_is_counted_and_profiled_under_open_mpi_4(self):
        self.short_profiled_job("openmpi4")

    def test_a_job_shorter_than_a_sample_is_counted_and_profiled_under_open_mpi_5(self):
        self.short_profiled_job("openmpi5")

    def test_a_job_shorter_than_a_sample_is_counted_and_profiled_under_mpich(self):
        self.short_profiled_job("mpich")

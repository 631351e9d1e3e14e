"""One rank of a job that runs mpi4py's tests one at a time, and records how each ended.

    mpi4py_rank.py TEST-FOLDER RESULTS PATTERN

It runs the tests whose names match the pattern and are not yet in the file RESULTS. Each gets a
line there when it starts, and "passed" or "skipped" on that line once every rank has finished it.
The first failure ends the job, since the other ranks could wait for ever.
"""

import faulthandler
import os
import re
import sys
import unittest
from pathlib import Path

from mpi4py import MPI

SECONDS_FOR_A_TEST = int(os.environ.get("ONLOAD_TEST_SECONDS", "120"))


def each_test(suite):
    for item in suite:
        if isinstance(item, unittest.TestSuite):
            yield from each_test(item)
        else:
            yield item


def main(folder, results, pattern):
    world = MPI.COMM_WORLD.Dup()
    faulthandler.dump_traceback_later(SECONDS_FOR_A_TEST, exit=True)
    # As the suite's own main.py has it by default. NumPy is left out too, for time.
    sys.modules.update(cupy=None, numba=None, numpy=None)
    begun = {line.split()[0] for line in Path(results).read_text().splitlines() if line}
    tests = [
        test
        for test in each_test(unittest.defaultTestLoader.discover(folder))
        if re.search(pattern, test.id()) and test.id() not in begun
    ]
    world.Barrier()
    with open(results if world.rank == 0 else os.devnull, "a") as record:
        for test in tests:
            print(f"\n{test.id()}", end=" ", file=record, flush=True)
            world.Barrier()
            faulthandler.dump_traceback_later(SECONDS_FOR_A_TEST, exit=True)
            result = unittest.TestResult()
            unittest.TestSuite([test]).run(result)
            for _, traceback in result.errors + result.failures:
                print(test.id(), traceback, file=sys.stderr, flush=True)
            if not result.wasSuccessful():
                world.Abort(1)
            world.Barrier()
            print("skipped" if result.skipped else "passed", end="", file=record, flush=True)


main(*sys.argv[1:])

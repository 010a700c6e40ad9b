"""Runs a unittest program, announcing each test and ending the process if one hangs."""

import faulthandler
import os
import runpy
import sys
import unittest

PATIENCE_SECONDS: int = 90
RUN = unittest.TestCase.run


def watched(
    self: unittest.TestCase, result: "unittest.TestResult | None" = None
) -> "unittest.TestResult | None":
    print("\nStarting", self.id(), file=sys.stderr, flush=True)
    faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
    return RUN(self, result)


setattr(unittest.TestCase, "run", watched)
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")

"""Runs a unittest program, announcing each test and ending the process if one takes 90 s."""

import faulthandler
import os
import runpy
import sys
from typing import Optional
from unittest import TestCase, TestResult

run = TestCase.run


def watched(self: TestCase, result: Optional[TestResult] = None) -> object:
    print("\nStarting", self.id(), file=sys.stderr, flush=True)
    faulthandler.dump_traceback_later(90, exit=True)
    return run(self, result)


setattr(TestCase, "run", watched)
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")

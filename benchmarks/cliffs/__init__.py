"""Ops and small programs that are easy to get slow. Each module here has its `workloads`."""

import functools

from benchmarks.harness import workloads_of_modules

workloads = functools.partial(workloads_of_modules, __name__)

"""Turns a graph into a plan, and caches the results.

`planner.make_plan` is the entry point. It runs the passes (`pipeline.py`), has a linker turn the result into
a `SerialisedPlan` (`linker.py`), and loads that as a `Plan`. The linker gets machine code from `kernels.py`.
"""

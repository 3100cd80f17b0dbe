"""`python -m simulator script.py arguments...` runs a script on the stand-in, and fails on any problem.

`-m module` may take the place of the script.
"""

import os
import runpy
import sys

from simulator import install

del sys.argv[0]
if is_module := sys.argv[:1] == ["-m"]:
    del sys.argv[0]
if not sys.argv:
    sys.exit("usage: python -m simulator (script.py | -m module) [arguments...]")
standin = install()
try:
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
        runpy.run_path(sys.argv[0], run_name="__main__")
except SystemExit as ending:
    if ending.code:
        raise
finally:
    for problem in standin.problems:
        print(f"simulator: {problem}", file=sys.stderr)
sys.exit(1 if standin.problems else 0)

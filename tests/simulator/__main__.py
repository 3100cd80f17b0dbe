"""`python -m simulator script.py arguments...` runs a script on the stand-in, and fails on any problem."""

import os
import runpy
import sys

from simulator import install

if len(sys.argv) < 2:
    sys.exit("usage: python -m simulator script.py [arguments...]")
standin = install()
del sys.argv[0]
sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
except SystemExit as ending:
    if ending.code:
        raise
finally:
    for problem in standin.problems:
        print(f"simulator: {problem}", file=sys.stderr)
sys.exit(1 if standin.problems else 0)

"""`python -m agog`: the `agog` command."""

import sys

from agog.frontend.cli.main import main

sys.exit(main())

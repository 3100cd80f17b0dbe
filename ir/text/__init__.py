"""The text format of the IR. `printer.py` writes it; `tokens.py`, `literals.py` and `parser.py` read it.

`sizes.py` does both for the lines that define symbolic sizes.
"""

"""Automatic differentiation, as a transform from IR to IR.

Start at `reverse.py`. `control_flow.py` extends it to branches and loops, and `forward.py` derives forward
mode from it. The rule for each op is in that op's record.
"""

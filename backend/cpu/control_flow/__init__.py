"""A driver is the one kernel that runs a whole loop or branch.

Small nests are unrolled into it, and what only they touch stays in registers. It also computes products that
are small, or are of a narrow matrix and a vector. For anything else it has the runner run an ordinary step.
Lengths, constants and addresses are all run-time words.
"""

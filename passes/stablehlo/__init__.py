"""Exports a graph of the `ag` dialect as StableHLO text. Start at `module.py`.

Each primitive has a rule, which takes its operands and attributes and writes StableHLO ops that give agog's
result. A rule must not rely on behaviour that StableHLO leaves to the implementation, such as integer
division by zero or the order of a scatter's writes.
"""

from agog.passes.stablehlo.module import RULES, UNEXPORTABLE, to_stablehlo

__all__ = ["RULES", "UNEXPORTABLE", "to_stablehlo"]

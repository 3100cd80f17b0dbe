"""Writes a graph of the `ag` dialect as StableHLO text.

A rule takes a primitive's operands and attributes, and writes ops that give agog's result. It must not rely
on what StableHLO's specification leaves to the consumer, such as a division by zero or the order of writes.
"""

from agog.passes.stablehlo.module import RULES, UNEXPORTABLE, to_stablehlo

__all__ = ["RULES", "UNEXPORTABLE", "to_stablehlo"]

"""Ops whose result along a row depends on much of that row: cumulative ops and sorts."""

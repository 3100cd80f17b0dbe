"""Finds the values that a staged function reads from outside its arguments, and guards its traces on them."""

"""Turns the call of an op into a program to run: classifies its arguments, traces it, and caches that."""

"""Runs collectives over MPI. Nothing here is imported until a program uses one."""

"""Runs collectives over MPI. Nothing here is imported unless a program uses `ag.distributed`."""

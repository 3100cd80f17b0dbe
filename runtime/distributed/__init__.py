"""Runs collectives over MPI. Nothing here is imported unless a launcher or a program asks for it."""

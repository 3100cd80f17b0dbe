"""Maps, reductions, gathers and scatters."""

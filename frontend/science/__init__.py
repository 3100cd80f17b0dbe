"""Special functions, distributions and solvers, written in agog's own ops. They load on first use."""

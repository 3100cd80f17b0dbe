"""What every target's sorts, running totals and factorisations have in common."""

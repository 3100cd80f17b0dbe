"""Running totals, sorts and factorisations. Start at `schedule.py`."""

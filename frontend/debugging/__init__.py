"""Ways to watch a program run: op callbacks, host calls, and the check for NaNs."""

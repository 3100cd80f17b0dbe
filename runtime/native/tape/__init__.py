"""The native half of the gradient tape: recording calls, and walking them backwards."""

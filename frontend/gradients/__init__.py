"""The gradient tape and what is built on it."""

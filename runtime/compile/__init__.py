"""Turns a lowered graph into a plan's steps and machine code, and caches them on disk."""

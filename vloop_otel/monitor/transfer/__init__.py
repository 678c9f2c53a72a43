"""Attempt logs into the store, and runs out of it."""

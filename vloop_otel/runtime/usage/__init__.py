"""Reads what a step spent."""

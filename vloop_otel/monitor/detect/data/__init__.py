"""Reads rollups into arrays."""

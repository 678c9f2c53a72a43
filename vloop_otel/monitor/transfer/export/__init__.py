"""Streams stored runs out: one row a candidate, or one an attempt in the import format."""

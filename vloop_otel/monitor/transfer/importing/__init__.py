"""Loads attempt logs and labels from files: read, check, set against the store, and only then write."""

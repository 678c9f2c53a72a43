"""A run in progress: its attempts, candidates and steps."""

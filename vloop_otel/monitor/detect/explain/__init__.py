"""Says what changed, and what accounts for it."""

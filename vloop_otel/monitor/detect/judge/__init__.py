"""The rules, and when each fires and resolves."""

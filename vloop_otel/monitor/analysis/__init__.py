"""Figures and answers read from the store: the report, advice and comparison."""

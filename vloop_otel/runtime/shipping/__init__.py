"""Takes events from the journal to an endpoint."""

"""What runs in the user's process: decorators, run state, usage, spans, metrics, the journal and shipping."""

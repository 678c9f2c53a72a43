"""A rejection's text: its fingerprint, its signature, and what is scrubbed from it."""

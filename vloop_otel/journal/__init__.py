"""The journal's file format: its writer, reader and locks."""

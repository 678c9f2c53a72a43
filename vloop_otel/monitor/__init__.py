"""Everything that reads the store. It never imports the runtime."""

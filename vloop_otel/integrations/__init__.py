"""One module for each framework. Each has `instrument(target, loop=...)` and imports its framework itself."""

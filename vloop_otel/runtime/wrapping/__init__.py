"""The decorators and the run handle, and how they wrap the user's callables."""

"""The commands that fill, empty or repair the store."""

"""Each view takes a `Visit` and gives a page."""

"""Stage one: from images to a table of every model's outputs."""

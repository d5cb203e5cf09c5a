"""What the user asks for: the space file and the models file, checked without heavy imports."""

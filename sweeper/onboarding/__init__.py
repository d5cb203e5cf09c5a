"""`sweep init`: a first space file."""

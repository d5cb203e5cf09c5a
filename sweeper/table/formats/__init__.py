"""Each kind of file, and each kind of object in memory, as an Arrow table."""

"""Reading only: from a file to columns, and from their cells to numbers, labels and who was right."""

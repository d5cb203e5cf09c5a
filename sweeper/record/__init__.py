"""The run folder: the one durable record, from which all results are derived."""

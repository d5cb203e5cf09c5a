"""Running work on Ray. No other part of the project imports it."""

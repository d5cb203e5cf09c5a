"""Upgrade what earlier formats stored to the current format. Formats 2 and 3 only add keys, which have defaults."""

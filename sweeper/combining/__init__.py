"""Combining the answers in hand into one label: Bayes' rule first, and then a small network that corrects it."""

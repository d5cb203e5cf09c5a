"""Figures only: the frontier, the baselines and the verdict, as typed records."""

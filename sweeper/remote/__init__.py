"""`--cluster`: the same command runs on a cluster's head, and its finished work comes back as it appears."""

"""From columns to a router's inputs: fitted on given rows, applied to any, and stored with the router."""

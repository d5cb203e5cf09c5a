"""From a space file's table to rows that routers can be trained and judged on, without misleading anyone."""

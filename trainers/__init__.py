"""What runs on a worker: stage-one classifiers and packs of routers."""

# Leaves Python's logging as it is, and writes no log file.
version: 1
incremental: true

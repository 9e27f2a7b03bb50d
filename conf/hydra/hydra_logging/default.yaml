# Leaves Python's logging as it is, and writes no log file.
root: null

parent: null # What is tuned for learning online does not hold offline.

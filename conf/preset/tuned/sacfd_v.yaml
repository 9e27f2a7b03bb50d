parent: sacfd

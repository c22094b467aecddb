"""How large an input may be. Past these, a reader refuses before doing the work."""

NODES = 100_000
EDGES = 2_000_000
NESTING = 64
NAME_LENGTH = 1_000
GRAPH_FILE_BYTES = 256 * 2**20
PROBABILITIES = 2**27  # in all the tables of one network
COLUMNS = 100_000

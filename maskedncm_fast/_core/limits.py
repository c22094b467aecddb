"""How large an input may be. Past these, a reader refuses before doing the work."""

NODES = 100_000
EDGES = 2_000_000
NESTING = 64
NAME_LENGTH = 1_000
TEXT_FILE_BYTES = 256 * 2**20
PROBABILITIES = 2**27  # in all the tables of one network
COLUMNS = 100_000
CELLS = 2**32  # of a table held in memory; a streamed one has no limit
LINE_BYTES = 64 * 2**20
WORKBOOK_BYTES = 2**31  # unpacked

"""From a file, a folder or a table in memory to a header and batches of rows."""

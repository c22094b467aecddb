"""The top-level calls, which join the jobs."""

"""The stage that all jobs share: which rows are used, and how much each one counts."""

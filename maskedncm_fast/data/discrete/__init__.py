"""Columns of states: their codes, and the counts that the bounds rest on."""

"""Tests of a graph against a table."""

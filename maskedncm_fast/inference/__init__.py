"""Queries, variable elimination and sampling."""

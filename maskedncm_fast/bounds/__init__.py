"""Bounding a query over an equivalence class."""

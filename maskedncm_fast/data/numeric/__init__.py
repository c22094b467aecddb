"""Columns of measurements, as `discover` and `effect` take them."""

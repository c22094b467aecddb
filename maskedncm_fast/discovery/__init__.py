"""Learning graphs from data."""

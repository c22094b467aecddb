"""Tables: reading, encoding and counting."""

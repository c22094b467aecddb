"""G-ADMG-CL as published."""

"""One wrapper for each kernel that is not a public operator, and the choice of backend."""

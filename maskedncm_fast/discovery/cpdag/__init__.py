"""Learning an equivalence class from discrete columns."""

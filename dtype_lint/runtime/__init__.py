"""Worker processes, and float32 twins that work in any process."""

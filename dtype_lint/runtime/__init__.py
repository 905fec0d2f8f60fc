"""Worker processes, and tracing that works in any process."""

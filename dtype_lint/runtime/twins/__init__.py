"""Float32 beside half precision, without calling any of the user's Python a second time."""

"""Put on PYTHONPATH, so that each Python process of a command starts with us in it."""

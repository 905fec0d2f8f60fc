"""A lint run: settings, discovery, the fix loop, suppression, the baseline and the cache."""

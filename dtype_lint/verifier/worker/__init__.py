"""Code that runs in a worker process: the only place where a framework is imported."""

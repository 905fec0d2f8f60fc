"""Files as text, and back: Python source, notebooks and atomic writes."""

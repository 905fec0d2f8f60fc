"""What rules share: how to report a hazard, and how to describe a fix."""

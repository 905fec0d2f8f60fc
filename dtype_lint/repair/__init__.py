"""Turn the evidence of a failing run into a small patch, and verify that patch."""

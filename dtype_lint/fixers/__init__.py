"""Spell edits for each framework, and turn them into splices of the source text."""

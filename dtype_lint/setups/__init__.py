"""Find how a project runs its models, and what each of its files is then checked for."""

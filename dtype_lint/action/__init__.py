"""The body of the GitHub Action in action.yml. It is run as a module, with inputs in INPUT_*."""

- id: dtype-lint
  name: dtype-lint
  description: Find float16 and bfloat16 bugs.
  entry: dtype-lint --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: dtype-lint-fix
  name: dtype-lint --fix
  description: Apply the safe fixes for float16 and bfloat16 bugs, and report the rest.
  entry: dtype-lint --force-exclude --fix
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

name: dtype-lint
description: Annotate float16 and bfloat16 bugs in PyTorch, TensorFlow/Keras and JAX/Flax code
branding:
  icon: check-circle
  color: purple

inputs:
  paths:
    description: Files and folders to check, with spaces or line ends between them
    default: .
  select:
    description: Check only these rules (codes, prefixes, names or ALL)
    default: ""
  extend-select:
    description: Check these rules too
    default: ""
  ignore:
    description: Do not check these rules
    default: ""
  mode:
    description: auto, cast, autocast or both
    default: ""
  target-dtype:
    description: auto, float16, bfloat16 or both
    default: ""
  changed-only:
    description: Report only findings on the lines that the pull request or push changed
    default: "false"
  fail:
    description: Fail the step on a finding or a failed verification; false only reports
    default: "true"
  suggest:
    description: >-
      Post each safe fix on a changed line as a suggested change. The job needs
      `permissions: pull-requests: write`
    default: "false"
  token:
    description: The token that posts the suggestions. No other step gets it
    default: ${{ github.token }}
  sarif-file:
    description: Also write the findings to this SARIF file
    default: ""
  verify:
    description: >-
      A command such as `pytest`, or the arguments of `dtype-lint verify`, or true for the targets
      in pyproject.toml. This runs the repository's code, with the frameworks that `python` has installed
    default: ""
  working-directory:
    description: The folder that paths and targets are relative to
    default: .
  python:
    description: The interpreter to run on, 3.10 or later. Its environment is not changed
    default: python3

outputs:
  findings:
    description: The number of findings that were reported
    value: ${{ steps.check.outputs.findings }}

runs:
  using: composite
  steps:
    # Python runs in isolated mode or outside the checkout, so that it imports nothing from there.
    - name: Install dtype-lint
      shell: bash
      env:
        ACTION_PATH: ${{ github.action_path }}
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        "$INPUT_PYTHON" -I -m pip install --quiet --disable-pip-version-check --upgrade \
          --target "$RUNNER_TEMP/dtype-lint" "$ACTION_PATH"

    # It goes first, as the next step may run the repository's code.
    - name: Suggest
      shell: bash
      env:
        ACTION_PATH: ${{ github.action_path }}
        INPUT_SUGGEST: ${{ inputs.suggest }}
        INPUT_TOKEN: ${{ inputs.token }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_SELECT: ${{ inputs.select }}
        INPUT_EXTEND_SELECT: ${{ inputs.extend-select }}
        INPUT_IGNORE: ${{ inputs.ignore }}
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_TARGET_DTYPE: ${{ inputs.target-dtype }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        if [ "$INPUT_SUGGEST" = false ]; then exit 0; fi
        python=$("$INPUT_PYTHON" -I -c 'import sys; sys.stdout.write(sys.executable)')
        cd "$RUNNER_TEMP/dtype-lint"
        "$python" -m dtype_lint.action.suggest

    - name: Check
      id: check
      shell: bash
      env:
        ACTION_PATH: ${{ github.action_path }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_SELECT: ${{ inputs.select }}
        INPUT_EXTEND_SELECT: ${{ inputs.extend-select }}
        INPUT_IGNORE: ${{ inputs.ignore }}
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_TARGET_DTYPE: ${{ inputs.target-dtype }}
        INPUT_CHANGED_ONLY: ${{ inputs.changed-only }}
        INPUT_FAIL: ${{ inputs.fail }}
        INPUT_SARIF_FILE: ${{ inputs.sarif-file }}
        INPUT_VERIFY: ${{ inputs.verify }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        python=$("$INPUT_PYTHON" -I -c 'import sys; sys.stdout.write(sys.executable)')
        cd "$RUNNER_TEMP/dtype-lint"
        "$python" -m dtype_lint.action

name: Onward compare
description: Measure a pull request beside its base, and write the verdict to the job summary.

inputs:
  run:
    description: The command to measure. It and the other settings may come from onward.toml instead.
  metric:
    description: A name that the command prints. By default, the command's time.
  direction:
    description: minimize or maximize, for a metric that the command prints.
  check:
    description: A command that must pass on the new side.
  build:
    description: A command that runs once on each side, and is not timed.
  min-gain:
    description: Smaller changes count as the same. In the metric's units, or as 3%.
  max-time:
    description: Stop measuring after this time, such as 20m.
  base:
    description: A branch, tag or commit. By default, the base of the pull request, or the commit before the push.
  fail-if-worse:
    description: Whether the verdict `worse` fails the job.
    default: "false"
  working-directory:
    description: Where the commands run, relative to the workspace.
    default: .
  args:
    description: More flags of `onward compare`. They are quoted as in a shell, but nothing is expanded.

outputs:
  verdict:
    description: better, worse, same or inconclusive.
    value: ${{ steps.compare.outputs.verdict }}
  percent:
    description: How far the metric moved, in percent. Empty if there is no interval.
    value: ${{ steps.compare.outputs.percent }}
  baseline:
    description: The metric of the base.
    value: ${{ steps.compare.outputs.baseline }}
  best:
    description: The metric of the new side, even if it is worse.
    value: ${{ steps.compare.outputs.best }}
  markdown:
    description: The text of the job summary.
    value: ${{ steps.compare.outputs.markdown }}
  json:
    description: The whole result, as `onward compare --json` prints it.
    value: ${{ steps.compare.outputs.json }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        update-environment: false # The commands must find the job's own Python.

    - id: install
      name: Install Onward
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        venv="$RUNNER_TEMP/onward-venv"
        "$PYTHON" -I -m venv "$venv"
        "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"

    # The sandbox needs no step: where Ubuntu's runners forbid bubblewrap, Onward uses Landlock.
    - id: compare
      name: Compare with the base
      shell: bash
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_METRIC: ${{ inputs.metric }}
        INPUT_DIRECTION: ${{ inputs.direction }}
        INPUT_CHECK: ${{ inputs.check }}
        INPUT_BUILD: ${{ inputs.build }}
        INPUT_MIN_GAIN: ${{ inputs.min-gain }}
        INPUT_MAX_TIME: ${{ inputs.max-time }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_FAIL_IF_WORSE: ${{ inputs.fail-if-worse }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        INPUT_ARGS: ${{ inputs.args }}
      run: |
        "$RUNNER_TEMP/onward-venv/bin/python" -I -m onward.cli.github_action

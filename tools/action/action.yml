# SPDX-License-Identifier: GPL-2.0 OR MIT
name: Ferrule's RDMA lab
description: Run a script in guests that are connected by emulated RDMA adapters

inputs:
  run:
    description: The script, which every guest runs with `sh -e` in the workspace
    required: true
  options:
    description: The options of `ferrule-lab run`, quoted as in a shell
    default: --guests 2 --timeout 1800

outputs:
  logs:
    description: The directory with the logs of the guests' kernels and of the adapter
    value: ${{ steps.prepare.outputs.home }}/cache/runs

runs:
  using: composite
  steps:
    - name: Allow user namespaces and KVM
      shell: sh
      run: |
        sudo sysctl --quiet --ignore kernel.apparmor_restrict_unprivileged_userns=0
        [ ! -e /dev/kvm ] || sudo chown "$(id -u)" /dev/kvm
    - id: prepare
      shell: sh
      run: '"$GITHUB_ACTION_PATH/steps" prepare >>"$GITHUB_OUTPUT"'
      env:
        OPTIONS: ${{ inputs.options }}
    - id: restore
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.prepare.outputs.home }}
        key: ${{ steps.prepare.outputs.key }}
    # A short run fills the cache, which is thus saved whether or not the script succeeds.
    - name: Build the lab
      if: steps.restore.outputs.cache-hit != 'true'
      shell: sh
      run: '"$GITHUB_ACTION_PATH/steps" build'
      env:
        OPTIONS: ${{ inputs.options }}
    - if: steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.prepare.outputs.home }}
        key: ${{ steps.prepare.outputs.key }}
    - name: Run the script
      shell: sh
      run: '"$GITHUB_ACTION_PATH/steps" run'
      env:
        OPTIONS: ${{ inputs.options }}
        SCRIPT: ${{ inputs.run }}

# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# A workflow for a repository that has Ferrule as the submodule "ferrule".
name: RDMA
on: [push, pull_request]

jobs:
  rdma:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        mode: [roce, iwarp]
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: true
      - id: lab
        uses: ./ferrule/tools/action
        with:
          options: --guests 2 --mode ${{ matrix.mode }} --timeout 600 --junit rdma.xml
          run: ./rdma-test
      - if: failure()
        uses: actions/upload-artifact@v6
        with:
          name: logs-${{ matrix.mode }}
          path: |
            rdma.xml
            ${{ steps.lab.outputs.logs }}

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    # Its g++ is old enough for nvcc 12.0.
    runs-on: ubuntu-22.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Make room for the toolkits
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      - run: .ci/run

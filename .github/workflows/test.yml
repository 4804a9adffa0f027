name: test

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, scripts/test-daemons, scripts/test-templates]
    steps:
      - uses: actions/checkout@v5
      # The runner's own Rust moves on, and each new clippy has new lints.
      - name: Choose the oldest Rust that tmpl supports
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$version" --no-self-update --profile minimal
          rustup default "$version"
      # Each sets up the rest with sudo, and lifts AppArmor's rule against an ordinary user's namespaces.
      - run: ${{ matrix.command }}

  macos:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v5
      - run: cargo run --locked -- inputs --check

# A tag such as v1.2.3 drafts a release, with what scripts/package builds on each platform.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, name: tmpl-linux-amd64 }
          - { runner: ubuntu-24.04-arm, name: tmpl-linux-arm64 }
          - { runner: macos-latest, name: tmpl-macos-arm64 }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: ${{ matrix.name }}
      DEBEMAIL: ${{ github.repository_owner }}@users.noreply.github.com
    steps:
      - uses: actions/checkout@v5
      - run: |
          rustup target add x86_64-unknown-linux-musl aarch64-unknown-linux-musl # for the guest agent
          if [ "$RUNNER_OS" = Linux ]; then
            # Against an older glibc than the runner's, so that the binary starts on Debian 12 and Ubuntu 22.04 too.
            docker run --rm --volume "$HOME:$HOME" --env HOME --env DEBEMAIL --workdir "$PWD" ubuntu:22.04 \
              scripts/package
          else
            scripts/package
          fi
          test "$("target/package/$NAME" --version)" = "tmpl ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.name }}
          path: target/package/${{ matrix.name }}*

  draft:
    needs: package
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes tmpl-*
        env:
          GH_TOKEN: ${{ github.token }}

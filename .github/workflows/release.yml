# A tag such as v0.3.0 builds every file of a release, and publishes them on PyPI.
# Started by hand, it only builds them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  pure:
    name: Source archive and pure wheel
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install --upgrade pip && python -m pip install --group wheel
      - run: python -m build
        env:
          DSV4_STREAM_PURE: "1"
      - run: python -m pip install dist/*-py3-none-any.whl && dsv4-stream demo
      - name: Check that the tag is the package's version
        if: github.event_name == 'push'
        run: test -f "dist/dsv4_stream-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v6
        with:
          name: pure
          path: dist/*

  compiled:
    name: Compiled wheels on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-15-intel, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install --upgrade pip && python -m pip install --group release
      - run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v6
        with:
          name: compiled-${{ matrix.os }}
          path: dist/*.whl

  publish:
    if: github.event_name == 'push'
    needs: [pure, compiled]
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write # PyPI's trusted publishing, which needs no stored token
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1

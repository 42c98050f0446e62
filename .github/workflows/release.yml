name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-latest, platform_tag: manylinux_2_28_x86_64 }
          - { runner: ubuntu-24.04-arm, platform_tag: manylinux_2_28_aarch64 }
          - { runner: macos-latest, platform_tag: macosx_12_0_arm64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install . wheel
      - run: pip wheel --verbose --no-deps --wheel-dir dist .
        env:
          FASTEM_PRECOMPILE: "1"
      # The kernels link to no library until Numba loads them, so they run wherever Numba's wheels do.
      - run: wheel tags --remove --platform-tag ${{ matrix.platform_tag }} dist/*.whl
      - run: python -m release.check_wheel dist/*.whl
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.platform_tag }}
          path: dist/

  source:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install build
      - run: python -m build # the source archive, and a pure-Python wheel for other platforms
      - uses: actions/upload-artifact@v7
        with:
          name: source
          path: dist/

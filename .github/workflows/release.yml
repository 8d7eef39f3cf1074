name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          # The binaries need a C library at least as new as the runner's.
          - {architecture: amd64, runner: ubuntu-22.04, image: tandem-image.tar.gz}
          - {architecture: arm64, runner: ubuntu-22.04-arm, image: tandem-image-arm64.tar.gz}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo test --workspace --locked
        if: matrix.architecture == 'amd64'
      - run: .ci/without-cluster
        if: matrix.architecture == 'arm64'
      - run: cargo build --workspace --release --locked --bin engine-root --bin engine-tenant
      - name: Check that the tag is the version
        run: test "$(target/release/engine-root --version)" = "engine-root ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          cargo pack archive
          cargo pack image "localhost/tandem:${GITHUB_REF_NAME#v}"
          cd target/dist
          gzip --no-name < tandem-image.tar > "$IMAGE"
          rm tandem-image.tar
          sha256sum "$IMAGE" > "$IMAGE.sha256"
        env:
          IMAGE: ${{ matrix.image }}
      - name: Try the image
        run: |
          docker load --input "target/dist/$IMAGE"
          for command in 'engine-root --version' 'engine-tenant --version' 'helm version'; do
            # shellcheck disable=SC2086
            docker run --rm --network none "localhost/tandem:${GITHUB_REF_NAME#v}" $command
          done
          docker run --rm --network none --volume "$PWD/tenant-repos:/repos:ro" \
            "localhost/tandem:${GITHUB_REF_NAME#v}" engine-root render /repos/storefront/web/base
        env:
          IMAGE: ${{ matrix.image }}
      - name: Try the archive
        working-directory: ${{ runner.temp }}
        run: |
          tar -xzf "$GITHUB_WORKSPACE"/target/dist/tandem-[0-9]*.tar.gz --strip-components 1
          ./engine-root init platform --image localhost/tandem:trial
          ./engine-root vet platform
          ./engine-tenant --version
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.architecture }}
          path: target/dist/
          if-no-files-found: error

  # A job of its own, so that no dependency's build script runs with the right to write.
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --draft --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}

name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  tests:
    uses: ./.github/workflows/ci.yaml

  cluster:
    uses: ./.github/workflows/cluster.yaml

  # It refuses a tag that is not the code's version.
  package:
    runs-on: ubuntu-24.04
    outputs:
      image: ${{ steps.names.outputs.image }}
      version: ${{ steps.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - id: names
        run: |
          {
            echo "image=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "version=${GITHUB_REF_NAME#v}"
          } >>"$GITHUB_OUTPUT"
      - run: scripts/package_release.sh "$GITHUB_REF_NAME" "$IMAGE" "$RUNBOOKS" dist
        env:
          IMAGE: ${{ steps.names.outputs.image }}
          RUNBOOKS: ${{ github.server_url }}/${{ github.repository }}/blob/${{ github.ref_name }}/docs/runbooks.md
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  image:
    needs: [tests, cluster, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          # The tap's installer runs on every node that vLLM does.
          - {suffix: "", extras: "", platforms: "linux/amd64,linux/arm64"}
          - {suffix: -torch, extras: torch, platforms: linux/amd64}
    steps:
      - uses: actions/checkout@v4
      - if: matrix.extras == 'torch'
        name: Make room for torch's CUDA libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          push: true
          platforms: ${{ matrix.platforms }}
          build-args: EXTRAS=${{ matrix.extras }}
          tags: ${{ needs.package.outputs.image }}:${{ needs.package.outputs.version }}${{ matrix.suffix }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.version=${{ needs.package.outputs.version }}

  # Last, so that no chart names an image that is not there yet.
  chart:
    needs: [package, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      VERSION: ${{ needs.package.outputs.version }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: azure/setup-helm@v4
      - run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/latentwatch-$VERSION.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes

# The same image as `cargo pack image` writes; see docs/guides/install.md.
# It builds for linux/amd64 and linux/arm64; the packer picks Helm and Kustomize to match.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --workspace --release --locked --bin engine-root --bin engine-tenant --example pack \
 && target/release/examples/pack rootfs

FROM scratch
COPY --from=build /src/target/dist/rootfs/ /
ENV PATH=/usr/local/bin HOME=/tmp
USER 65532:65532
CMD ["engine-root", "--help"]

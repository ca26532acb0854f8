FROM rust:1.95-slim-trixie AS build
# The second line of packages is for the training run of the profile-guided build.
RUN apt-get update && apt-get install --yes --no-install-recommends cmake g++ make \
    nghttp2-client nghttp2-server nginx openssl python3 \
    && rustup component add llvm-tools
WORKDIR /source
COPY . .
# jemalloc fixes its page size when it is built, and some arm64 kernels use 64 KiB pages.
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=target \
    if [ "$(uname -m)" = aarch64 ]; then export JEMALLOC_SYS_WITH_LG_PAGE=16; fi \
    && binary=$(scripts/build-pgo) \
    && strip -o /tidegate "$binary"

# The C library and CA certificates, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /tidegate /usr/local/bin/tidegate
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tidegate"]

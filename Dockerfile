# The image of `make image`, for those who build with Docker, Podman or Buildah.
ARG GO_IMAGE=golang:1.26

FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
ARG TARGETARCH
ARG VERSION
ENV CGO_ENABLED=0 GOTOOLCHAIN=auto
WORKDIR /src
COPY . .
RUN mkdir -p /out/etc/ssl/certs && go -C tools run -trimpath ./cacerts >/out/etc/ssl/certs/ca-certificates.crt
RUN GOOS=linux GOARCH=$TARGETARCH go build -trimpath -buildvcs=false \
      -ldflags "-s -w${VERSION:+ -X snapbackup/internal/buildinfo.Version=$VERSION}" \
      -o /out/snapbackup-job ./cmd/snapbackup-job

FROM scratch
COPY --from=build /out/ /
USER 65532:65532
ENTRYPOINT ["/snapbackup-job"]

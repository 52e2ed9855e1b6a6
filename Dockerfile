# docker build -t throughline .
# docker run --rm -p 127.0.0.1:6380:6380 throughline demo --allow-unauthenticated
# docs/deploying.md has the rest.

FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN scripts/build /out && mkdir -m 1777 /out/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
USER 65532:65532
# A container's loopback cannot be reached through a published port. So the
# mapping file needs users, or the run -e THROUGHLINE_ALLOW_UNAUTHENTICATED=true.
ENV THROUGHLINE_LISTEN=:6380
# The health check asks here. For metrics and the status page, make it :6381.
ENV THROUGHLINE_ADMIN=127.0.0.1:6381
EXPOSE 6380
HEALTHCHECK --interval=10s --timeout=5s --start-period=1m CMD ["/throughline", "healthcheck"]
ENTRYPOINT ["/throughline"]
CMD ["--help"]

# docker build -t throughline .
# docker run --rm -p 127.0.0.1:6380:6380 throughline demo --allow-unauthenticated
# docker run --rm -p 127.0.0.1:6380:6380 -v "$PWD/mapping.yaml:/mapping.yaml:ro" throughline serve --config /mapping.yaml

FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/throughline . \
 && mkdir -m 1777 /out/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
USER 65532:65532
# A container's loopback cannot be reached through a published port. So the
# mapping file needs users, or the run -e THROUGHLINE_ALLOW_UNAUTHENTICATED=true.
ENV THROUGHLINE_LISTEN=:6380
EXPOSE 6380
ENTRYPOINT ["/throughline"]
CMD ["--help"]

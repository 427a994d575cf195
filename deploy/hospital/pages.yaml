# Opens the node's pages to the hospital's network, with chain.pem and key.pem from the folder tls:
#   docker compose -f compose.yaml -f pages.yaml up -d
services:
  node:
    environment:
      KINHASH_PAGES: 0.0.0.0:7445
      KINHASH_PAGES_CERT: /tls/chain.pem
      KINHASH_PAGES_KEY: /tls/key.pem
      # Needed if the port is not 7445, or the certificate's first name is not the one in use.
      KINHASH_PAGES_URL:
    ports: ["${PAGES_PORT:-7445}:7445"]
    volumes:
      - ${FOLDER:-/srv/kinhash}/tls:/tls:ro

# The coordinator, on a Linux server. Settings go in a file named .env beside this one; see docs/operator.md.
name: kinhash-coordinator

services:
  coordinator:
    image: kinhash-coordinator
    build:
      context: ../..
      dockerfile: deploy/image/Dockerfile
      target: coordinator
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # The console then stays on the server's own loopback, and rate limits see each node's real address.
    network_mode: host
    # A name with no value is passed on only if it is set.
    environment:
      KINHASH_ADDRESS: ${KINHASH_ADDRESS:?Set it to the host:port that nodes will dial.}
      KINHASH_LISTEN: ${KINHASH_LISTEN:-[::]:7443}
      KINHASH_DATABASE_URL:
      KINHASH_CA_FILE:
      KINHASH_PUBLIC_CA:
      KINHASH_TLS_CERT:
      KINHASH_TLS_KEY:
      KINHASH_CONSOLE:
      KINHASH_CONSOLE_CERT:
      KINHASH_CONSOLE_KEY:
      KINHASH_CONSOLE_URL:
      KINHASH_MONITOR:
    volumes:
      - home:/var/lib/kinhash
      - ${FOLDER:-/srv/kinhash}/data:/data:ro
      - ${FOLDER:-/srv/kinhash}/out:/out

volumes:
  home:
    name: kinhash-coordinator

# One hospital's node. Settings go in a file named .env beside this one; see docs/hospital-it.md.
name: kinhash

services:
  node:
    image: kinhash-node
    build:
      context: ../..
      dockerfile: deploy/image/Dockerfile
      target: node
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # A name with no value is passed on only if it is set.
    environment:
      KINHASH_CONTACT:
      KINHASH_REFRESH_EVERY:
      KINHASH_COORDINATOR:
      KINHASH_CA_FILE:
      KINHASH_PUBLIC_CA:
      HTTPS_PROXY:
    volumes:
      - home:/var/lib/kinhash
      - ${FOLDER:-/srv/kinhash}/data:/data:ro
      - ${FOLDER:-/srv/kinhash}/out:/out

volumes:
  home:
    name: kinhash-node

# A coordinator and three hospitals of generated people, on one machine. See docs/operator.md.
name: kinhash-trial

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *confined
  image: kinhash-node
  pull_policy: never
  restart: unless-stopped
  depends_on: [coordinator]

x-pages: &pages
  KINHASH_PAGES_CERT: /data/pages.pem
  KINHASH_PAGES_KEY: /data/pages.key

services:
  # Plays the operator once: writes the exports, invites the hospitals and offers the study.
  setup:
    <<: *confined
    image: kinhash-coordinator
    build:
      context: ../..
      dockerfile: deploy/image/Dockerfile
      target: coordinator
    command: [sh, /setup.sh]
    environment:
      KINHASH_ADDRESS: coordinator:7443
    volumes:
      - coordinator:/var/lib/kinhash
      - data:/data
      - ./setup.sh:/setup.sh:ro

  coordinator:
    <<: *confined
    image: kinhash-coordinator
    pull_policy: never
    restart: unless-stopped
    depends_on:
      setup:
        condition: service_completed_successfully
    environment:
      KINHASH_CONSOLE: 0.0.0.0:7444
      KINHASH_CONSOLE_CERT: /var/lib/kinhash/console.pem
      KINHASH_CONSOLE_KEY: /var/lib/kinhash/console.key
    ports: ["127.0.0.1:7444:7444"]
    volumes: ["coordinator:/var/lib/kinhash", "data:/data:ro"]

  north:
    <<: *node
    build:
      context: ../..
      dockerfile: deploy/image/Dockerfile
      target: node
    environment:
      <<: *pages
      KINHASH_PAGES: 0.0.0.0:7445
      KINHASH_INVITE_FILE: /data/north.invite
      KINHASH_DATA_SOURCE: /data/north.csv
    ports: ["127.0.0.1:7445:7445"]
    volumes: ["north:/var/lib/kinhash", "data:/data:ro", "out:/out"]

  south:
    <<: *node
    environment:
      <<: *pages
      KINHASH_PAGES: 0.0.0.0:7446
      KINHASH_INVITE_FILE: /data/south.invite
      KINHASH_DATA_SOURCE: /data/south.csv
    ports: ["127.0.0.1:7446:7446"]
    volumes: ["south:/var/lib/kinhash", "data:/data:ro", "out:/out"]

  east:
    <<: *node
    environment:
      <<: *pages
      KINHASH_PAGES: 0.0.0.0:7447
      KINHASH_INVITE_FILE: /data/east.invite
      KINHASH_DATA_SOURCE: /data/east.csv
    ports: ["127.0.0.1:7447:7447"]
    volumes: ["east:/var/lib/kinhash", "data:/data:ro", "out:/out"]

volumes:
  coordinator:
  north:
  south:
  east:
  data:
  out:

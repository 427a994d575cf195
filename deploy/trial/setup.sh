# If this fails halfway, start afresh with `docker compose down --volumes`.
set -eu
if [ -e /data/set-up ]; then exit; fi

kinhash demo --write /data
kinhash coordinator init
for site in north south east; do
  kinhash coordinator invite "$site" --output "/data/$site.invite"
done
kinhash coordinator study add /data/study.toml

# A published port is not the container's loopback, so the console and the nodes' pages need certificates.
for name in "$KINHASH_HOME/console" /data/pages; do
  openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=localhost -addext subjectAltName=DNS:localhost \
    -out "$name.pem" -keyout "$name.key" 2>/dev/null
done
touch /data/set-up

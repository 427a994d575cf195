# If this fails halfway, start afresh with `docker compose down --volumes`.
set -eu
if [ -e /data/set-up ]; then exit; fi

kinhash demo --write /data
kinhash coordinator init
for site in north south east; do
  kinhash coordinator invite "$site" --output "/data/$site.invite"
done
kinhash coordinator study add /data/study.toml

# A published port is not the container's loopback, so the console needs a certificate.
openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=localhost -addext subjectAltName=DNS:localhost \
  -out "$KINHASH_HOME/console.pem" -keyout "$KINHASH_HOME/console.key" 2>/dev/null
touch /data/set-up

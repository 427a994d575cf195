# Sets the coordinator up at its first start. `exec` lets the stop signal reach it.
set -eu
if ! kinhash coordinator ca >/dev/null 2>&1; then
  : "${KINHASH_ADDRESS:?Set it to the host:port that nodes will dial.}"
  kinhash coordinator init
fi
exec kinhash coordinator serve

# Given an address, this sets the coordinator up at its first start. `exec` lets the stop signal reach it.
set -e
if [ -n "$KINHASH_ADDRESS" ] && ! kinhash coordinator ca >/dev/null 2>&1; then
  kinhash coordinator init
fi
exec kinhash coordinator serve

#!/bin/sh
# Puts each kit of the demo into its own volume. Run by the `provision` service.
set -eu

settings=$(sha256sum </deploy/demo.toml)
if [ "$(cat /kits/coordinator/settings.sha256 2>/dev/null)" = "$settings" ]; then
  run=$(cat /kits/coordinator/run-name)
  if ! grep -qs '"status": "finished"' "/results/$run/summary.json"; then
    echo "Run $run is unfinished, and goes on with the kits that it has."
    exit
  fi
fi

fresh=$(mktemp -d)
robfed provision /deploy/demo.toml --host coordinator --out "$fresh"
for kit in "$fresh"/clients/* "$fresh/coordinator"; do
  volume=/kits/${kit##*/}
  rm -rf "$volume/rows" "$volume/state"
  cp -R "$kit/." "$volume"
done
date -u +%Y%m%d-%H%M%S >/kits/coordinator/run-name
echo "$settings" >/kits/coordinator/settings.sha256

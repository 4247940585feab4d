#!/usr/bin/env bash
# Builds both images, and has the CPU's serve its demo set on loopback.
# Arguments go to `buildah build`, such as `--build-arg BASE=my/base`.
set -euo pipefail
cd "$(dirname "$0")/.."

buildah build --format docker "$@" -f docker/Dockerfile.cpu -t refgame:cpu .
container=$(buildah from --pull=false refgame:cpu)
trap 'buildah rm "$container"' EXIT
buildah run --env REFGAME_SERVE_HOST=127.0.0.1 --env REFGAME_SERVE_PORT=18000 "$container" \
  bash -euc '
    python -c "import gcsfs, h5py, huggingface_hub, pillow_heif, pyarrow, s3fs"
    refgame-serve &
    trap "kill $!; wait" EXIT
    until python /opt/refgame/healthcheck.py 2> /dev/null; do
      kill -0 $!
      sleep 1
    done
    python -c "
import refgame as rg
remote = rg.Catalog.connect(\"http://127.0.0.1:18000\", \"demo\")
print(rg.GameLoader(remote, rg.Game(), 8).batch(0).candidates.shape)
print(rg.GameDataset(remote, rg.Game())[0][\"sender\"])"'

# Its last step runs `refgame doctor`. More than that needs a GPU.
buildah build --format docker "$@" -f docker/Dockerfile.cuda -t refgame:cuda .

#!/usr/bin/env bash
# Applies the manifests to a real API server on loopback. It has no node, so no pod starts.
set -euo pipefail
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'kill -KILL $(jobs -p); wait 2> /dev/null; rm -rf "$scratch"' EXIT

token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" > "$scratch/tokens.csv"
openssl genrsa -out "$scratch/accounts.key" 2048

etcd --data-dir "$scratch/etcd" --listen-peer-urls http://127.0.0.1:23800 \
  --listen-client-urls http://127.0.0.1:23790 --advertise-client-urls http://127.0.0.1:23790 \
  &> "$scratch/etcd.log" &
kube-apiserver --etcd-servers http://127.0.0.1:23790 --cert-dir "$scratch" \
  --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port 16443 \
  --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
  --token-auth-file "$scratch/tokens.csv" --authorization-mode RBAC \
  --service-account-issuer https://127.0.0.1 --service-account-key-file "$scratch/accounts.key" \
  --service-account-signing-key-file "$scratch/accounts.key" &> "$scratch/server.log" &

# With a configuration of its own, kubectl cannot reach the user's real cluster.
ask() {
  kubectl --kubeconfig /dev/null --cache-dir "$scratch" --server https://127.0.0.1:16443 \
    --certificate-authority "$scratch/apiserver.crt" --token "$token" "$@"
}
until ask get namespace default &> /dev/null; do
  ((SECONDS < 180)) || { tail "$scratch"/*.log; exit 1; }
  sleep 1
done

# The server then warns of any pod that its strictest security profile would refuse.
ask label namespace default pod-security.kubernetes.io/warn=restricted
ask apply --validate=strict --warnings-as-errors -f kubernetes.yaml -f kubernetes-cache.yaml
ask version

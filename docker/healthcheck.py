"""Exits with 0 if the service in this container is ready.

It cannot see flags, so give a container its host, port and certificate as variables.
"""

import http.client
import os
import ssl

host = os.environ.get("REFGAME_SERVE_HOST") or "127.0.0.1"
host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
# Like the service, it passes over the address that Kubernetes may put here.
given = os.environ.get("REFGAME_SERVE_PORT", "").strip()
port = int(given) if given.isdecimal() else 8000
connection = http.client.HTTPConnection(host, port, timeout=5)
if os.environ.get("REFGAME_SERVE_TLS_CERT"):
    # The certificate is for the service's public name, and this asks nothing secret.
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection(host, port, timeout=5, context=context)
connection.request("GET", "/readyz")
raise SystemExit(connection.getresponse().status != 200)

"""Exits with 0 if the service in this container is ready."""

import http.client
import os
import ssl

port = int(os.environ.get("REFGAME_SERVE_PORT", "8000"))
connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
if os.environ.get("REFGAME_SERVE_TLS_CERT"):
    # The certificate is for the service's public name, and this asks nothing secret.
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=5, context=context)
connection.request("GET", "/readyz")
raise SystemExit(connection.getresponse().status != 200)

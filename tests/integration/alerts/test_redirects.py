import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kafka_audit.model.errors import AuditError
from tests.unit.alerts.history import History, build_findings


@contextmanager
def serve_fixed_response(status, body, **headers):
    """Serve one fixed response on loopback. Yield the server's URL and the requested paths."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.do_POST()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def build_slack_settings(url, via):
    if via == "webhook":
        return {"slack_webhook_url": f"{url}/hook"}
    return {"slack_api_url": url, "slack_token": "xoxb-stand-in", "slack_channel": "#kafka"}


@pytest.mark.parametrize("via", ["webhook", "token"])
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirect_fails_and_is_not_followed(configure, via, status):
    with (
        serve_fixed_response(200, b"ok") as (target_url, target_requests),
        serve_fixed_response(status, b"moved", Location=target_url) as (given, requests),
    ):
        history = History(configure(**build_slack_settings(given, via)))
        with pytest.raises(AuditError, match=f"HTTP {status}, a redirect, which is never followed"):
            history.audit(build_findings("leader-not-in-isr"))
    assert (len(requests), target_requests, history.count_unsent_posts()) == (1, [], 1)


def test_proxy_environment_variable_is_used(configure, slack, monkeypatch):
    with serve_fixed_response(200, b"ok") as (proxy, requests):
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        History(configure()).audit(build_findings("leader-not-in-isr"))
    assert requests == [slack.webhook_url]

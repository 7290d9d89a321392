"""An OpenAI-compatible endpoint on loopback, which answers as a test tells it to."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KIND = "good", "great", "lovely"


def quoted(request):
    """The texts between fences, in the order shown."""
    return [text for _, text in re.findall(r"^(`{3,})\n(.*?)\n\1$", request["messages"][-1]["content"], re.S | re.M)]


def by_kindness(request):
    question = request["messages"][-1]["content"].rpartition("\n")[2]
    scores = [sum(map(text.count, KIND)) for text in quoted(request)]
    if "A, B or tie" in question:
        return "A" if scores[-2] > scores[-1] else "B" if scores[-2] < scores[-1] else "tie"
    if "good, neutral or bad" in question:
        return "good" if scores[-1] else "bad"
    return str(min(5, 1 + scores[-1])) if "Rate" in question else "It is kind."


def completion(content, finish_reason="stop", **more):
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 1}, **more}, {}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        said = self.server.answer(request)
        status, body, headers = said if isinstance(said, tuple) else completion(said)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(OSError):  # the client may have been killed
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, address):
        pass


@contextmanager
def endpoint(answer=by_kindness):
    """`answer` gives the text for a request, or a status, a body and headers."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.answer, server.requests, server.headers = answer, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.options = {"endpoint": server.url, "guidelines": "Prefer warm words."}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

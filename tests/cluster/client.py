"""Runs in a pod: the model's users, and the pager. The tests steer and read it over HTTP.

A request is tried three times, as OpenAI's own client does, but every attempt that fails is kept.
"""

import json
import random
import socket
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from overlap import conversations

LIFETIME = 3600  # seconds
AT_ONCE = 16
HEADERS = {"Content-Type": "application/json", "Authorization": "Bearer sesame"}
plan = {"url": "", "rate": "0", "sources": ""}
report = {"answered": 0, "failed_attempts": [], "failed": 0, "messages": []}
lock, room = threading.Lock(), threading.Semaphore(AT_ONCE)


def attempt(url, messages):
    body = json.dumps({"model": "tiny", "messages": messages, "max_tokens": 3, "temperature": 0}).encode()
    request = urllib.request.Request(f"{url}/v1/chat/completions", body, HEADERS)
    with urllib.request.urlopen(request, timeout=60) as answer:
        if (reason := json.load(answer)["choices"][0]["finish_reason"]) not in ("length", "stop"):
            raise ValueError(f"the answer ended by {reason}")


def ask(url, messages):
    outcome = "failed"
    for pause in (0, 0.5, 1):
        time.sleep(pause)
        began = time.time()
        try:
            attempt(url, messages)
        except Exception as error:
            report["failed_attempts"].append({"began": began, "ended": time.time(), "cause": repr(error)})
        else:
            outcome = "answered"
            break
    with lock:
        report[outcome] += 1
    room.release()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        plan.update(parse_qsl(urlsplit(self.path).query))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(report).encode())

    def do_POST(self):
        report["messages"].append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET


def main():
    threading.Thread(target=Server(("", 8080), Handler).serve_forever, daemon=True).start()
    rng, prompts, end = random.Random(0), {}, time.monotonic() + LIFETIME
    with ThreadPoolExecutor(AT_ONCE) as users:
        while time.monotonic() < end:
            if rate := float(plan["rate"]):
                source = rng.choice(plan["sources"].split(","))
                room.acquire()
                users.submit(ask, plan["url"], next(prompts.setdefault(source, conversations(source))))
            time.sleep(1 / (rate or 1))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Load `runner serve` with good requests among disconnects, bad bodies and adapter reloads, and then with a crowd.

Usage: soak.py RUNNER MODEL ADAPTER [REQUESTS]. Standard library only, and Linux. It exits 1 if a good request fails or
changes its answer, if memory grows, or if the idle server uses the CPU.
"""

import http.client
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CLIENTS, CROWD, STAGES = 16, 500, 5
BAD_BODIES = ["{", "[]", '{"prompt": 1}', '{"prompt": "a", "top_p": 9}', '{"prompt": "a", "regex": "("}']


class Soak:
    def __init__(self, port: int, adapter: Path) -> None:
        self.port, self.adapter = port, adapter
        self.answers: dict[str, Any] = {}

    def ask(self, path: str, body: str | None) -> tuple[http.client.HTTPResponse, bytes]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        try:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return response, response.read()
        finally:
            connection.close()

    def one(self, number: int) -> str:
        draw = random.Random(number)
        prompt, kind = "The harbour was quiet. " * draw.randint(1, 6), draw.random()
        body = {"model": draw.choice(["base", "tuned"]), "prompt": prompt, "seed": draw.randrange(20), "max_tokens": 4}
        if kind < 0.1:
            text = json.dumps(body | {"max_tokens": 500, "ignore_eos": True, "stream": kind < 0.05})
            with socket.create_connection(("127.0.0.1", self.port)) as connection:
                head = f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(text)}\r\n\r\n"
                connection.sendall((head + text).encode())
                time.sleep(draw.random() / 10)
            return "disconnected"
        if kind < 0.2:
            return "refused" if self.ask("/v1/completions", draw.choice(BAD_BODIES))[0].status == 400 else "FAILED"
        if kind < 0.22:
            change = json.dumps({"lora_name": "tuned", "lora_path": self.adapter.name})
            return "reloaded" if self.ask("/v1/load_lora_adapter", change)[0].status == 200 else "FAILED"
        text = json.dumps(body | {"logprobs": 1})
        response, data = self.ask("/v1/completions", text)
        choices = json.loads(data).get("choices")
        return "answered" if response.status == 200 and self.answers.setdefault(text, choices) == choices else "FAILED"

    def crowd(self) -> Counter[str]:
        together = threading.Barrier(CROWD + 1)

        def client(number: int) -> str:
            together.wait()
            body = {"prompt": f"Number {number}", "max_tokens": 16, "ignore_eos": True}
            response, _ = self.ask("/v1/completions", json.dumps(body))
            if response.status == 200:
                return "answered"
            return "told to retry" if response.getheader("Retry-After") else "FAILED"

        with ThreadPoolExecutor(CROWD) as pool:
            outcomes, slowest = pool.map(client, range(CROWD)), 0.0
            together.wait()
            for _ in range(20):
                began = time.perf_counter()
                assert self.ask("/health", None)[0].status == 200
                slowest = max(slowest, time.perf_counter() - began)
            print(f"/health answered within {1000 * slowest:.0f} ms")
            return Counter(outcomes)


def usage(pid: int) -> tuple[float, int]:
    """Resident MiB, and clock ticks of CPU time."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20, int(fields[11]) + int(fields[12])


def main() -> int:
    runner, model, adapter = sys.argv[1], sys.argv[2], Path(sys.argv[3]).resolve()
    each = int(sys.argv[4] if len(sys.argv) > 4 else 10_000) // STAGES
    flags = ["--alias", "base", "--lora-modules", f"tuned={adapter}", "--lora-dir", str(adapter.parent), "--port", "0"]
    with subprocess.Popen([runner, "serve", "-m", model, *flags], stderr=subprocess.PIPE, text=True) as server:
        log = server.stderr or sys.exit("there is no log")
        soak = Soak(int(next(line for line in log if line.startswith("listening on")).rsplit(":")[-1]), adapter)
        threading.Thread(target=lambda: sum(1 for _ in log), daemon=True).start()
        try:
            outcomes: Counter[str] = Counter()
            memory = []
            with ThreadPoolExecutor(CLIENTS) as pool:
                for stage in range(STAGES):
                    outcomes.update(pool.map(soak.one, range(stage * each, (stage + 1) * each)))
                    memory.append(usage(server.pid)[0])
                    print(f"{dict(outcomes)}: {memory[-1]:.0f} MiB", flush=True)
            crowd = soak.crowd()
            print(f"{CROWD} at once: {dict(crowd)}")
            time.sleep(1)
            before = usage(server.pid)[1]
            time.sleep(5)
            ticks = usage(server.pid)[1] - before
            print(f"idle for 5 s: {ticks} clock ticks")
        finally:
            server.terminate()
    return int(outcomes["FAILED"] + crowd["FAILED"] > 0 or memory[-1] > 1.15 * max(memory[:2]) or ticks > 1)


if __name__ == "__main__":
    sys.exit(main())

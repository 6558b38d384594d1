#!/usr/bin/env python3
"""Load `runner serve` in three ways, with 3 GB of address space.

First come good requests among disconnects, bad bodies and adapter reloads, then a crowd, and then the largest requests
that the limits allow, with small ones beside them.

Usage: soak.py RUNNER MODEL ADAPTER [REQUESTS [SEED]]. Standard library only, and Linux. It exits 1 if a good request
fails or changes its answer, if memory grows, if a small request waits for two seconds, or if the idle server uses
the CPU.
"""

import http.client
import json
import os
import random
import resource
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from soak_largest import largest_request

CLIENTS, CROWD, STAGES = 16, 500, 5
ADDRESS_SPACE = 3_000_000_000
LARGEST_REQUESTS = 200
SMALL_REQUEST_SECONDS = 2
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

    def send_largest(self, route: str, body: bytes) -> str:
        """Sends one of them, and leaves if it has not been answered after a while."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=8)
        leaves_at = time.monotonic() + 8
        try:
            connection.request("POST", route, body)
            response = connection.getresponse()
            while response.read(1 << 16):
                if time.monotonic() > leaves_at:
                    return "left"
            return "FAILED" if response.status == 500 else str(response.status)
        except TimeoutError:
            return "left"
        except (OSError, http.client.HTTPException):
            return "FAILED"
        finally:
            connection.close()

    def largest(self, seed: int) -> Counter[str]:
        requests = [largest_request(seed * LARGEST_REQUESTS + number) for number in range(LARGEST_REQUESTS)]
        small: Counter[str] = Counter()
        slowest = 0.0
        with ThreadPoolExecutor(CLIENTS) as pool:
            sent = [pool.submit(self.send_largest, *request) for request in requests]
            while not all(future.done() for future in sent):
                began = time.perf_counter()
                response, _ = self.ask("/v1/completions", json.dumps({"prompt": "hi there", "max_tokens": 2}))
                seconds = time.perf_counter() - began
                slowest = max(slowest, seconds)
                small["small" if response.status == 200 and seconds < SMALL_REQUEST_SECONDS else "FAILED"] += 1
                time.sleep(0.1)
        print(f"small requests were answered within {slowest:.2f} s")
        return Counter(future.result() for future in sent) + small


def limit_memory() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))


def peaks(pid: int) -> str:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    resident, reserved = (int(status[name].split()[0]) // 1024 for name in ("VmHWM", "VmPeak"))
    return f"at most {resident} MiB in use, and {reserved} MiB of address space"


def usage(pid: int) -> tuple[float, int]:
    """Resident MiB, and clock ticks of CPU time."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20, int(fields[11]) + int(fields[12])


def show_faults(log: Iterable[str]) -> None:
    for line in log:
        if not line.startswith(("GET ", "POST ", "note: ", "adapter ", "finishing")):
            print(line, end="")


def main() -> int:
    runner, model, adapter = sys.argv[1], sys.argv[2], Path(sys.argv[3]).resolve()
    each = int(sys.argv[4] if len(sys.argv) > 4 else 10_000) // STAGES
    flags = ["--alias", "base", "--lora-modules", f"tuned={adapter}", "--lora-dir", str(adapter.parent), "--port", "0"]
    command = [runner, "serve", "-m", model, "--chat-template", "chatml", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=limit_memory) as server:
        log = server.stderr or sys.exit("there is no log")
        soak = Soak(int(next(line for line in log if line.startswith("listening on")).rsplit(":")[-1]), adapter)
        threading.Thread(target=show_faults, args=[log], daemon=True).start()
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
            outcomes += crowd
            largest = soak.largest(int(sys.argv[5]) if len(sys.argv) > 5 else 0)
            print(f"{LARGEST_REQUESTS} of the largest: {dict(largest)}; {peaks(server.pid)}")
            outcomes += largest
            # A constraint that was being compiled when its client left is finished first.
            time.sleep(15)
            before = usage(server.pid)[1]
            time.sleep(5)
            ticks = usage(server.pid)[1] - before
            print(f"idle for 5 s: {ticks} clock ticks")
        finally:
            server.terminate()
    return int(outcomes["FAILED"] > 0 or memory[-1] > 1.15 * max(memory[:2]) or ticks > 1)


if __name__ == "__main__":
    sys.exit(main())

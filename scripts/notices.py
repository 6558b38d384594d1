"""Turn `cargo metadata` on stdin into the licence notices of every crate that the command or the module links."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any


def linked(metadata: dict[str, Any]) -> set[str]:
    nodes = {node["id"]: node for node in metadata["resolve"]["nodes"]}
    found = set()
    waiting = [one["id"] for one in metadata["packages"] if one["name"] in ("runner", "runner-python")]
    while waiting:
        if (current := waiting.pop()) not in found:
            found.add(current)
            dependencies = nodes[current]["deps"]
            waiting += [dep["pkg"] for dep in dependencies if any(use["kind"] is None for use in dep["dep_kinds"])]
    return found


def main() -> None:
    metadata = json.load(sys.stdin)
    wanted = linked(metadata)
    users: dict[str, list[str]] = defaultdict(list)
    for package in metadata["packages"]:
        if package["id"] in wanted and package["source"]:
            files = sorted(path for path in Path(package["manifest_path"]).parent.iterdir() if path.is_file())
            notices = [path for path in files if path.name.upper().startswith(("LICEN", "COPYING", "NOTICE"))]
            texts = [path.read_text(errors="replace").strip() for path in notices]
            for text in texts or ["These crates ship no licence file; their licences are as named."]:
                users[text].append(f"{package['name']} {package['version']} ({package['license']})")
    for text, packages in users.items():
        print("=" * 79, *packages, "", text, "", sep="\n")


if __name__ == "__main__":
    main()

"""Compiles the command and the module's native part into the wheel.

maturin is not used, because it packs only one of the two. `RUNNER_CARGO` takes the place of `cargo build`, and
`RUNNER_WHEEL_PLATFORM` of this machine's platform tag.
"""

import json
import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildNative(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        cargo = shlex.split(os.environ.get("RUNNER_CARGO", "cargo build"))
        # In one run of cargo, the two share every library.
        flags = "--release --locked -p runner -p runner-python --message-format json-render-diagnostics".split()
        environment = {"CARGO_PROFILE_RELEASE_STRIP": "true", **os.environ}
        built = subprocess.run(cargo + flags, cwd=self.root, env=environment, stdout=subprocess.PIPE, check=True)
        messages = [json.loads(line) for line in built.stdout.splitlines() if line.startswith(b"{")]
        artifacts = {one["target"]["name"]: one for one in messages if one["reason"] == "compiler-artifact"}
        command = Path(artifacts["runner"]["executable"])
        library = next(
            name for name in artifacts["runner_python"]["filenames"] if name.endswith((".so", ".dylib", ".dll"))
        )

        build_data["shared_scripts"][str(command)] = command.name
        build_data["force_include"][library] = f"runner/_native.{'pyd' if library.endswith('.dll') else 'abi3.so'}"
        platform = os.environ.get("RUNNER_WHEEL_PLATFORM") or _own_platform()
        build_data.update(pure_python=False, tag=f"cp310-abi3-{platform}")


def _own_platform() -> str:
    name = sysconfig.get_platform()
    if name.startswith("macosx"):
        # Python may be built for two kinds of CPU, and cargo builds for one.
        name = f"macosx-11.0-{os.uname().machine}"
    return name.replace("-", "_").replace(".", "_")

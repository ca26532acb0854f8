"""Pack a program, its shared libraries and BusyBox into a `docker save` archive."""

import argparse
import hashlib
import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path


def libraries(path: str) -> list[str]:
    listing = subprocess.run(
        ["ldd", path], capture_output=True, text=True, check=False
    ).stdout
    return re.findall(r"(/\S+) \(0x", listing)


def entry(name: str, kind: bytes, mode: int = 0o755, link: str = "") -> tarfile.TarInfo:
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.linkname = kind, mode, link
    return info


def layer(files: dict[str, str]) -> bytes:
    """`files` maps a path in the image to a file or folder on disk."""
    busybox = shutil.which("busybox") or sys.exit("mkimage: install busybox-static")
    needed = {
        library: library for source in files.values() for library in libraries(source)
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as tar:
        tar.addfile(entry("tmp", tarfile.DIRTYPE, 0o1777))
        for destination, source in {"/bin/busybox": busybox, **needed, **files}.items():
            tar.add(source, destination.lstrip("/"))
        for applet in subprocess.check_output([busybox, "--list"], text=True).split():
            if applet != "busybox":
                tar.addfile(entry(f"bin/{applet}", tarfile.SYMTYPE, link="busybox"))
    return buffer.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tarball")
    parser.add_argument(
        "--user", default="", help="the numeric user that the image runs as"
    )
    parser.add_argument("name")
    parser.add_argument("program")
    parser.add_argument("extras", nargs="*", metavar="SRC:DEST")
    args = parser.parse_args()

    entrypoint = f"/usr/local/bin/{Path(args.program).name}"
    extras = {dest: src for src, dest in (extra.split(":", 1) for extra in args.extras)}
    contents = layer({entrypoint: args.program, **extras})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Entrypoint": [entrypoint],
            "Env": ["PATH=/usr/local/bin:/bin"],
            "User": args.user,
        },
        "rootfs": {
            "type": "layers",
            "diff_ids": [f"sha256:{hashlib.sha256(contents).hexdigest()}"],
        },
    }
    tag = args.name if ":" in args.name.rsplit("/", 1)[-1] else f"{args.name}:latest"
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    members = {
        "layer.tar": contents,
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    with tarfile.open(args.tarball, "w") as tar:
        for member, data in members.items():
            info = entry(member, tarfile.REGTYPE, 0o644)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


if __name__ == "__main__":
    main()

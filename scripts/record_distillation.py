"""Pack what `make distill` stored as the demo's recording: replies, likelihoods, attempts and GRPO's figures."""

import io
import json
import shutil
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RESULTS = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "build/distill/results"
KEPT = [
    "testsets/*.jsonl",
    "infer_out/*",
    "*/run.json",
    "*/likelihood.jsonl",
    "*/attempts.jsonl",
    "*/attempt_results.jsonl",
]

shutil.copy(RESULTS.parent / "grpo.json", ROOT / "data/demo")
with tarfile.open(ROOT / "data/demo/distillation.tar.xz", "w:xz") as archive:
    for path in sorted(path for pattern in KEPT for path in RESULTS.glob(pattern)):
        data = path.read_bytes()
        if path.name == "run.json":
            manifest = json.loads(data)
            manifest["origin"]["model"] = path.parent.name.removesuffix("-tasks")
            data = json.dumps(manifest, indent=1).encode()
        for folder, name in {sys.base_prefix: "/python", str(RESULTS.resolve().parent): "."}.items():
            data = data.replace(folder.encode(), name.encode())
        entry = tarfile.TarInfo(str(path.relative_to(RESULTS)))
        entry.size = len(data)
        archive.addfile(entry, io.BytesIO(data))

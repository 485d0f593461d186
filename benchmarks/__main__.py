"""Run every benchmark, or those named, each in a process of its own."""

import subprocess
import sys

from benchmarks.harness import DEVICE

ON_ANY_DEVICE = ("convex", "adaptive", "adaptive_auto", "fewshot")
ON_THE_CPU = (
    "service",
    "startup",
    "queries",
    "reports",
    "dashboard",
    "sharing",
    "load",
    "tables",
    "prediction",
    "accuracy",
    "panels",
    "fitting",
    "tuning",
)

failed = []
for name in sys.argv[1:] or ON_ANY_DEVICE + (ON_THE_CPU if DEVICE == "cpu" else ()):
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else None)

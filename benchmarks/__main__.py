"""Run every benchmark, or those named, each in a process of its own."""

import subprocess
import sys

SUITE = ("convex", "service", "reports", "tables", "prediction", "fewshot", "accuracy")

failed = []
for name in sys.argv[1:] or SUITE:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else None)

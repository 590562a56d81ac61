"""One timed run of one peer, in a process of its own. Usage: python -m peers.worker ORDER_JSON"""

import importlib
import json
import resource
import signal
import sys
import time
from pathlib import Path

from .job import Job, Row


def disk_bytes_read() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512


def main() -> None:
    order = json.loads(sys.argv[1])
    paths = {name: Path(order["job"][name]) for name in ("model", "input", "scratch")}
    job = Job(**order["job"] | paths)
    rows = job.rows()
    driver = importlib.import_module(f"peers.drivers.{order['driver']}")
    with driver.load(job, **order["options"]) as generate:
        generate([Row(rows[0].prompt[:2], 2)])  # First calls compile kernels and fill pools.
        bytes_before = disk_bytes_read()
        signal.setitimer(signal.ITIMER_REAL, order["abandon_seconds"] or 0)
        start = time.perf_counter()
        outputs = generate(rows)
        seconds = time.perf_counter() - start
        signal.setitimer(signal.ITIMER_REAL, 0)
    for row, output in zip(rows, outputs, strict=True):
        if len(output) != row.new_tokens:
            sys.exit(f"a row asked for {row.new_tokens} tokens, and got {len(output)}")
    details = {
        "version": driver.VERSION,
        "options": order["options"],
        "disk_bytes_read": disk_bytes_read() - bytes_before,
    }
    outcome = {"seconds": seconds, "tokens": sum(map(len, outputs)), "details": details}
    (job.scratch / "outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    main()

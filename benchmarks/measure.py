"""Time, memory, and tables of results."""

import ctypes
import re
import statistics
import sys
import time
import warnings
from pathlib import Path

import torch

# The benchmarks time the payoff matrix, and draw no conclusion from it about a defence.
warnings.filterwarnings("ignore", "These payoffs are no worst case")


def seconds(work, budget=1.0, least=3):
    """The median time of `work` over at least `least` runs and `budget` seconds, after one to warm up."""
    work()
    times = []
    while len(times) < least or sum(times) < budget:
        _finish_queued_work()
        start = time.perf_counter()
        work()
        _finish_queued_work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _finish_queued_work():
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def peak_bytes(work, device):
    """The most memory that `work` holds at once, beyond what was held before; NaN where that is unknown."""
    if torch.device(device).type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    if sys.platform != "linux":
        return float("nan")
    # Hand freed pages back, then restart the kernel's record of the highest resident size.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = highest_resident_bytes()
    work()
    return highest_resident_bytes() - before


def highest_resident_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def megabytes(size):
    return f"{size / 1e6:,.0f} MB"


def ms(duration):
    return f"{duration * 1e3:,.0f} ms" if duration >= 0.1 else f"{duration * 1e3:.1f} ms"


def verdict(target, met):
    return target if met else f"{target}, missed"


def comparison(work, ours, peers, target, floor, device, runs=3):
    """A table row. `peers` maps each way of running ByzFL to a function; the fastest counts."""
    times = {path: seconds(peer, least=runs) for path, peer in peers.items()}
    own = seconds(ours, 2)
    row = {"work": work, "byzgame": ms(own), "ByzFL": "not measured"}
    if times:
        path = min(times, key=times.get)
        ratio = times[path] / own
        row["ByzFL"] = f"{ms(times[path])} ({path})"
        row["ratio"] = f"{ratio:.1f}×" if ratio < 100 else f"{ratio:.0f}×"
        row["target"] = verdict(f"{target}×", ratio >= target) if target else ""
    if floor:
        row |= {"floor": ms(floor), "time / floor": f"{own / floor:.1f}"}
    return row | {"peak memory": megabytes(peak_bytes(ours, device))}


def print_table(title, rows):
    columns = list(dict.fromkeys(key for row in rows for key in row))
    print(f"\n## {title}\n")
    for cells in [columns, ["---"] * len(columns), *([row.get(key, "") for key in columns] for row in rows)]:
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def require(holds, claim):
    """A benchmark whose answers disagree has measured nothing."""
    if not holds:
        raise SystemExit(f"Check failed: {claim}")

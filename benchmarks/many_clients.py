"""`she` against the rules that compare clients in pairs, on 1,000 clients or on as many as are given."""

import sys
import time
from functools import partial

from measure import megabytes, ms, peak_bytes, print_table, seconds, verdict
from workloads import random_updates

from byzgame.simulate import aggregate, craft

D, RULES = 1000, ("krum", "rfa", "nnm(trmean)", "caf", "bulyan", "mda")
MOST_BYTES, BULYAN_TARGET = 300e6, 3


def search(rule, n):
    h = n // 10
    work = partial(craft, f"she({rule})", random_updates(n - h, D, "cpu"), h=h)
    start = time.perf_counter()
    peak = peak_bytes(work, "cpu")
    return peak, time.perf_counter() - start


def searches(n):
    for rule in RULES:
        search(rule, 40)  # Loads the kernels.
        peak, took = search(rule, n)
        row = {"search": f"`she({rule})`", "time": f"{took:.1f} s", "peak memory": megabytes(peak)}
        yield row | {"target": verdict(f"under {megabytes(MOST_BYTES)}", peak < MOST_BYTES)}


def bulyan_beside_krum(n):
    rows = random_updates(n, D, "cpu")
    krum, bulyan = (seconds(partial(aggregate, rule, rows, f=n // 10)) for rule in ("krum", "bulyan"))
    return {
        "n": f"{n:,}",
        "`krum`": ms(krum),
        "`bulyan`": ms(bulyan),
        "ratio": f"{bulyan / krum:.1f}×",
        "target": verdict(f"at most {BULYAN_TARGET}×", bulyan <= BULYAN_TARGET * krum),
    }


def main(clients=1000):
    print_table("Many clients: one call", [bulyan_beside_krum(n) for n in (1000, 2000)])
    print_table(f"Many clients: a search at n = {clients:,}", list(searches(clients)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

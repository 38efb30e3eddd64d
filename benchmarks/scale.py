"""The default matrix on large models: its time, and its peak memory."""

import time

from measure import megabytes, peak_bytes, print_table, verdict
from workloads import VGG11_SIZE, H, N, random_updates

from byzgame.simulate import estimate_payoff

RULES = ["mean", "multi_krum", "median", "trmean", "bulyan", "ls(median, radius='median')"]
ROUNDS = 2
MOST_GROWTH = 0.15


def default_matrix(d):
    """The time for each coordinate, and a table row. The peak counts the updates, which are made in turn."""
    making = []

    def one_round():
        start = time.perf_counter()
        rows = random_updates(N - H, d, "cpu")
        making.append(time.perf_counter() - start)
        return rows

    start = time.perf_counter()
    peak = peak_bytes(lambda: estimate_payoff((one_round() for _ in range(ROUNDS)), rules=RULES, h=H), "cpu")
    each = (time.perf_counter() - start - sum(making)) / ROUNDS
    return each / d, {
        "d": f"{d:,}",
        "a round": f"{each:.2f} s",
        "a million coordinates": f"{each / d * 1e6:.2f} s",
        "peak memory": megabytes(peak),
        "peak / updates": f"{peak / (4 * N * d):.2f}",
    }


def main():
    default_matrix(10_000)  # Loads the kernels.
    times, rows = zip(*(default_matrix(VGG11_SIZE // part) for part in (10, 3, 1)), strict=True)
    print_table("Large models", rows)
    growth = times[-1] / times[0] - 1
    target = verdict(f"within {MOST_GROWTH:.0%}", growth <= MOST_GROWTH)
    print(
        f"\nThe time for each coordinate changes by {growth:+.0%} from the first row to the last: {target}."
    )


if __name__ == "__main__":
    main()

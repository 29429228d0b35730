"""Time proxfit at its defaults against NumPy and each peer, at equal accuracy.

Each peer gets the loosest tolerance that meets the accuracy in cases.py. Each entrant has a process of its own and
may use every core. Its time is the best of repeated runs on fresh copies of the data, so imports and just-in-time
compilation are left out. Progress goes to standard error, and a Markdown table to standard output.
"""

import argparse
import multiprocessing
import os
import signal
import statistics
import sys
import time
import warnings
from copy import deepcopy
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from joblib import cpu_count
from joblib.externals.loky import get_reusable_executor

import entrants
from cases import CASES, Problem


class Row(NamedTuple):
    case: str
    shape: str
    ours: float
    peers: dict[str, float]  # the seconds of those that were accurate in time

    @property
    def leader(self):
        return min(self.peers, key=self.peers.get)

    @property
    def ratio(self):
        return self.peers[self.leader] / self.ours


def _run(solve, problem, tol):
    fresh = deepcopy(problem)
    start = time.perf_counter()
    answer = solve(fresh, tol)
    return time.perf_counter() - start, problem.scores(answer)


def _best_time(solve, problem, digits, best):
    for tol in (10.0**-k for k in digits):
        times, deadline = [], None
        while len(times) < 3 or (len(times) < 500 and time.perf_counter() < deadline):
            seconds, scores = _run(solve, problem, tol)
            if not problem.accurate(scores, best):
                break
            times.append(seconds)
            deadline = deadline or time.perf_counter() + 1.5
        else:
            return min(times)
    return "never accurate enough"


def _serve(pipe, function, solve, *arguments):
    os.setsid()
    warnings.simplefilter("error" if solve is entrants.proxfit else "ignore", UserWarning)
    try:
        pipe.send(function(solve, *arguments))
    except Exception as error:
        pipe.send(f"failed with {error!r}")
    get_reusable_executor().shutdown()


def isolated(limit, *call):
    """The call's value, from a process of its own, or a text that says why there is none."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, *call))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(limit) else f"no accurate answer in {limit:g} s"
    except EOFError:
        return "crashed"
    finally:
        process.join(2)
        if process.is_alive():
            os.killpg(process.pid, signal.SIGKILL)  # the group that it made, with any workers
        process.join()


def measure(case, limit):
    problem = Problem.named(case)
    yardstick = isolated(30 * limit, _run, entrants.yardstick, problem, 0)
    if isinstance(yardstick, str):
        sys.exit(f"{case}: the yardstick has no answer: {yardstick}")
    seconds = {}
    for name, peer in {"proxfit": entrants.Peer(entrants.proxfit, problem.job), **entrants.PEERS}.items():
        if problem.job in peer.jobs.split() and peer.takes(problem.X):
            outcome = isolated(limit, _best_time, peer.solve, problem, peer.digits, yardstick[1])
            if not isinstance(outcome, str):
                seconds[name], outcome = outcome, f"{milliseconds(outcome)} ms"
            print(f"{case:16} {name:31} {outcome}", file=sys.stderr)
    if "proxfit" not in seconds or len(seconds) < 2:
        sys.exit(f"{case}: there is no ratio without an accurate answer from proxfit and from a peer")
    return Row(case, "{:,} × {:,}".format(*problem.X.shape), seconds.pop("proxfit"), seconds)


def milliseconds(seconds):
    return "–" if seconds is None else f"{1e3 * seconds:,.0f}" if seconds >= 0.1 else f"{1e3 * seconds:.3g}"


def print_table(rows):
    import proxfit

    libraries = ["NumPy", "scikit-learn", "adelie", "celer", "skglm"]
    print("| Case | Shape | proxfit |", " | ".join(libraries), "| Speed-up over the fastest |")
    print("|---|---|" + "--:|" * (len(libraries) + 2))
    for row in rows:
        best = [
            min((t for name, t in row.peers.items() if name.startswith(library)), default=None)
            for library in libraries
        ]
        print(
            "|",
            " | ".join([row.case, row.shape, *map(milliseconds, [row.ours, *best])]),
            f"| {row.ratio:.1f}× |",
        )
    mean = statistics.geometric_mean(row.ratio for row in rows)
    print(
        f"\nMilliseconds, for each library's fastest method. The geometric mean of the speed-ups is {mean:.1f}×."
    )
    print("A dash means that a library does not do the job, or gave no accurate answer in time.")
    versions = ", ".join(f"{name} {version(name)}" for name in ["proxfit", *libraries])
    print(f"{cpu_count()} cores, instruction set {proxfit.build_info()['isa']}; {versions}.")


def draw_chart(rows, file):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [row.ratio for row in rows]
    colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
    bars = axes.barh([row.case for row in rows], [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{row.ratio:.1f}× {row.leader}" for row in rows], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    limits = 1 if min(ratios) >= 1 else min(ratios) / 8, 8 * max(*ratios, 1)
    axes.set(xscale="log", xlim=limits, xlabel="Speed-up over the fastest other library, at equal accuracy")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(which="minor", labelbottom=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=150)


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Cases: {', '.join(CASES)}")
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of cases, with wildcards")
    parser.add_argument("--limit", type=float, default=60, help="seconds for one entrant on one case")
    parser.add_argument("--chart", type=Path, default="build/comparison.png", help="where to save the chart")
    options = parser.parse_args()
    chosen = [case for case in CASES if any(fnmatch(case, pattern) for pattern in options.patterns)]
    if not chosen:
        parser.error(f"no case matches. Choose from {', '.join(CASES)}")
    rows = [measure(case, options.limit) for case in chosen]
    print_table(rows)
    draw_chart(rows, options.chart)


if __name__ == "__main__":
    main()

"""Measures the planner's choices on the fits in jobs.py. Run it with nothing else running.

    python benchmarks/tune.py ablate [PATTERN ...]   the time without each method, over the time with it
    python benchmarks/tune.py refit [PATTERN ...]    tries each timed threshold at half and twice its value

Patterns choose methods or thresholds, and --jobs chooses fits. `refit` rewrites cpp/plan/thresholds.hpp where a value
gains 5% in geometric mean over the fits whose route it changes, and loses 15% on none. Rebuild afterwards.
"""

import argparse
import re
import signal
import time
import warnings
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean

from jobs import JOBS
from proxfit._inputs.routes import routed
from proxfit._native import core

THRESHOLDS = Path(__file__).parents[1] / "cpp/plan/thresholds.hpp"
CUT_OFF = 10  # times the usual run


def _give_up(*_):
    raise TimeoutError


def run(job, limit=0, **route):
    """The seconds and the trace of one fit. One that is cut off, or does not converge, counts as `limit`."""
    signal.signal(signal.SIGALRM, _give_up)
    began = time.perf_counter()
    try:
        signal.setitimer(signal.ITIMER_REAL, limit)
        with routed(**route), warnings.catch_warnings(action="error" if limit else "ignore"):
            fit = job()
        return time.perf_counter() - began, getattr(fit, "trace", None) or fit.trace_
    except TimeoutError, Warning:
        return limit, None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def slowdown(job, usual, **route):
    """The time on this route over the default's, from the best of alternating runs. None if the route is the same."""
    seconds, trace = usual
    limit = max(CUT_OFF * seconds, 0.05)
    other, other_trace = run(job, limit, **route)
    if other_trace == trace:
        return None
    if other > 3 * seconds:
        return other / seconds
    pairs = [(run(job)[0], run(job, limit, **route)[0]) for _ in range(min(2 + int(0.1 / seconds), 30))]
    return min(other for _, other in pairs) / min(own for own, _ in pairs)


def compare(jobs, routes_of):
    """By route and then by job, the slowdowns. `routes_of` gives the routes to try, by name, for a fit's trace."""
    table = defaultdict(dict)
    for name, make in jobs.items():
        job = make()
        usual = min(run(job), run(job))
        for label, route in routes_of(usual[1]).items():
            if (ratio := slowdown(job, usual, **route)) is not None:
                table[label][name] = ratio
    return table


def ablate(jobs, wanted):
    def without_each(trace):
        return {
            s.method: {"forbid": [s.method]}
            for s in trace
            if wanted(s.method) and core.Planner.is_choice(s.method)
        }

    table = compare(jobs, without_each)
    print("| Method | Fits | Geometric mean | Least | Most |\n|---|--:|--:|---|---|")
    for method, ratios in table.items():
        ends = " | ".join(
            f"{ratios[name]:.2f} ({name})" for name in (f(ratios, key=ratios.get) for f in (min, max))
        )
        print(f"| {method} | {len(ratios)} | {geometric_mean(ratios.values()):.2f} | {ends} |")
    return table


def refit(jobs, wanted):
    source, routes = THRESHOLDS.read_text(), {}
    for name, text in re.findall(r"^THRESHOLD\((\w+), (\S+), kTimed\)", source, re.MULTILINE):
        now = float(text)
        for factor in (0.5, 2) if wanted(name) else ():
            value = float(f"{now**factor if 0.4 < now < 1 else now * factor:.3g}")  # a share stays below 1
            routes[name, value] = {name: value}
    best = {}
    for (name, value), ratios in compare(jobs, lambda _: routes).items():
        mean, worst = geometric_mean(ratios.values()), max(ratios.values())
        print(f"{name} = {value:g}: {mean:.2f} on {len(ratios)} fits, at worst {worst:.2f}")
        if mean < 0.95 and worst < 1.15:
            best[name] = min(best.get(name, (1, 0)), (mean, value))
    for name, (_, value) in best.items():
        source = re.sub(
            rf"^THRESHOLD\({name}, \S+,", f"THRESHOLD({name}, {value:g},", source, flags=re.MULTILINE
        )
    THRESHOLDS.write_text(source)
    print("Rewrote", ", ".join(best) or "nothing")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=["ablate", "refit"])
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--jobs", default="*")
    given = parser.parse_args()
    chosen = {name: job for name, job in JOBS.items() if fnmatch(name, given.jobs)}
    task = {"ablate": ablate, "refit": refit}[given.task]
    task(chosen, lambda name: any(fnmatch(name, pattern) for pattern in given.patterns))

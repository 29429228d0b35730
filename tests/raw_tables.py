"""Seeded tables as users hold them: mixed units, timestamps, money, rare flags, one-hot blocks and uneven weights."""

import numpy as np


def _measurements(rng, n, d):
    Z = rng.standard_normal((n, d)) + rng.choice([0, 0.7]) * rng.standard_normal((n, 1))
    return (Z + rng.normal(0, 3, d)) * 10 ** rng.uniform(-4, 9, d)


def _plain(rng, n, d):
    return rng.standard_normal((n, d))


def _money(rng, n, d):
    return np.round(np.exp(rng.normal(9, 1.2, (n, d))), 2)


def _rare_flags(rng, n, d):
    return 1.0 * (rng.random((n, d)) < np.geomspace(0.1, 2 / n, d))


def _one_hot(rng, n, d):
    return np.eye(d)[np.minimum(rng.geometric(0.35, n) - 1, d - 1)]


def _timestamps(rng, n, d):
    """A start and an end in seconds, and the start in milliseconds."""
    start = 1.7e9 + rng.uniform(0, 3e7, n)
    return np.column_stack([start, start + rng.exponential(600, n), np.round(1000 * start)])[:, :d]


def draw_columns(rng, n, d):
    """X, and a signal of unit sd that a few of its columns, or a duration, make up."""
    kinds = [_measurements, _plain, _money, _rare_flags, _one_hot, _timestamps]
    kinds = list(rng.choice(kinds, rng.integers(2, len(kinds) + 1), replace=False))
    kinds.sort(key=lambda kind: kind is not _timestamps)
    blocks = []
    for left, kind in zip(range(len(kinds), 0, -1), kinds, strict=True):
        if width := -((sum(block.shape[1] for block in blocks) - d) // left):
            blocks.append(kind(rng, n, width))
    X = np.hstack(blocks)
    causes = X[:, rng.choice(d, min(d, rng.choice([2, 5, 20])), replace=False)]
    if kinds[0] is _timestamps and blocks[0].shape[1] > 1 and rng.random() < 0.5:
        causes[:, 0] = X[:, 1] - X[:, 0]
    causes = (causes - causes.mean(axis=0)) / np.where(causes.std(axis=0) > 0, causes.std(axis=0), 1)
    signal = causes @ rng.standard_normal(causes.shape[1])
    return X, signal / (signal.std() or 1)


def draw_weights(rng, n):
    """None, head counts, exposures over five decades, or weights that halve with age."""
    kinds = [
        None,
        None,
        rng.integers(1, 3000, n) * 1.0,
        10 ** rng.uniform(-3, 2, n),
        0.5 ** (8 * rng.random(n)),
    ]
    return kinds[rng.integers(len(kinds))]


def draw_target(rng, signal, classes=0):
    """Amounts in any unit, or labels of so many classes."""
    strength = rng.choice([0.7, 2, 6])
    if classes == 0:
        return (5 + strength * signal + rng.standard_normal(len(signal))) * 10.0 ** rng.integers(-3, 7)
    logits = np.outer(strength * signal, np.linspace(-0.5, 0.5, classes))
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)

"""What one pass learns of a classifier's loss at a point: its value, and its quadratic model as R factors.

With probabilities p and a change Δ of the linear predictor, the model is a sum over the pairs of classes k < l:

    loss + Σᵢ wᵢ pᵢₖ pᵢₗ ((Δᵢₗ − Δᵢₖ − tᵢ)² − tᵢ²) / 2,  where tᵢ = [yᵢ = l] / pᵢₗ − [yᵢ = k] / pᵢₖ.

So each pair is a weighted least-squares problem, and the binary loss is just one.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from proxfit._dask.blocks import IN_TASK
from proxfit._rows.memory import Data
from proxfit._rows.r_factor import RFactor
from proxfit._types import Array

# The model takes a row's own class as at least this probable. That bounds t, and leaves the gradient exact.
LEAST_OWN = 1e-6
_LEAST_SHARE = 1e-43  # of any probability, so that no weight underflows


class Point(NamedTuple):
    """The linear predictor (x − origin)ᵀ coef + levels, or a change of it."""

    coef: Array  # (columns, outputs)
    levels: Array  # (outputs,)


class Probe(NamedTuple):
    point: Point
    origin: Array | None = None
    far: Array | None = None  # marks the columns whose origin is so large that it must come off first
    directions: tuple[Point, ...] = ()
    with_model: bool = True


class Expansion(NamedTuple):
    point: Point
    loss: float
    totals: Array  # the weight of each class
    r_factors: list[RFactor]  # of [X, t], for each pair of classes
    floored: bool  # whether LEAST_OWN applied to any row
    # For each direction, the most that any row gains on a wrong class, that any loses, and that two classes part.
    gains: Array
    losses: Array
    reaches: Array


def expand(data: Data, probe: Probe) -> Expansion:
    assert data.weights is not None
    assert data.classes is not None
    weights, own, rows = data.weights, data.y.astype(np.intp), np.arange(len(data.y))
    linear, *moves = _predictors(data, probe)
    losses, state = data.evaluate_loss(linear, IN_TASK)
    if data.loss.per_class:
        shares = state.T.clip(_LEAST_SHARE)
        right = shares[own, rows]
    else:  # the state is the probability of the wrong class, and the first class's predictor stays at zero
        shares, right = np.tile(state.T.clip(_LEAST_SHARE), (2, 1)), 1 - state[:, 0]
        moves = [np.vstack([np.zeros_like(move), move]) for move in moves]
    floored = bool(((right < LEAST_OWN) & (weights > 0)).any())
    shares[own, rows] = right = right.clip(LEAST_OWN)
    r_factors = []
    for k, other in combinations(range(len(shares)) if probe.with_model else (), 2):
        working = np.subtract(own == other, own == k, dtype=float) / right
        pair = Data(
            data.X, working, weights * shares[k] * shares[other], names=data.names, resolution=data.resolution
        )
        r_factors.append(RFactor.of(pair, IN_TASK))
    extremes = np.zeros((3, len(moves)))
    for j, move in enumerate(moves):
        least, most, mine = move.min(axis=0), move.max(axis=0), move[own, rows]
        extremes[:, j] = [
            np.max(gap, where=weights > 0, initial=0) for gap in (mine - least, most - mine, most - least)
        ]
    return Expansion(
        probe.point,
        losses.item(),
        np.bincount(own, weights, len(data.classes)),
        r_factors,
        floored,
        *extremes,
    )


def losses_along(data: Data, probe: Probe, lengths: Array) -> Array:
    """The mean loss at the point plus each multiple of the one direction."""
    (linear, move), weight = _predictors(data, probe), data.total_weight
    return np.array(
        [data.evaluate_loss(linear + length * move, IN_TASK)[0].item() / weight for length in lengths]
    )


def merge_expansions(parts: list[Expansion]) -> Expansion:
    points, losses, totals, r_factors, floored, *extremes = zip(*parts, strict=True)
    merged = [RFactor.merge(pair, IN_TASK) for pair in zip(*r_factors, strict=True)]
    return Expansion(
        points[0], sum(losses), np.sum(totals, axis=0), merged, any(floored), *np.max(extremes, axis=1)
    )


def _predictors(data: Data, probe: Probe) -> Array:
    """For the point and then each direction, a row per output."""
    points = probe.point, *probe.directions
    coefs, levels = (np.concatenate(field, axis=-1) for field in zip(*points, strict=True))
    linear: Array = np.zeros((len(levels), len(data.y)))
    if probe.origin is not None and probe.far is not None:
        for j in np.flatnonzero(probe.far):
            column = data.X[:, j] if isinstance(data.X, np.ndarray) else data.X[:, [j]].toarray()[:, 0]
            linear += coefs[j, :, None] * (column.astype(np.float64) - probe.origin[j])
        coefs = np.where(probe.far[:, None], 0, coefs)
        levels = levels - np.einsum("j,jo", probe.origin, coefs)
    if coefs.any():
        linear += data.product(np.arange(data.n_columns), coefs.T, IN_TASK)
    linear += levels[:, None]
    return linear.reshape(len(points), -1, len(data.y))

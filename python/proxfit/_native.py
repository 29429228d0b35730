"""Loads the one build of the compiled core that suits this CPU."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from proxfit._cpu import supported

AVAILABLE = tuple(isa for isa in supported() if find_spec(f"proxfit._core_{isa}"))
ISA = os.environ.get("PROXFIT_ISA") or AVAILABLE[0]
if ISA not in AVAILABLE:
    raise ImportError(
        f"PROXFIT_ISA={ISA!r} cannot run here. Choose from {', '.join(AVAILABLE)}, or unset it."
    )

if TYPE_CHECKING:
    from proxfit import _core as core
else:
    core = import_module(f"proxfit._core_{ISA}")

# An error from a worker then unpickles without that worker's build, which may not run on this CPU.
UnusableValues = core.UnusableValues
UnusableValues.__module__ = __name__

__all__ = ["UnusableValues", "build_info", "core"]


def build_info() -> dict[str, object]:
    """Tell which build of the compiled core is in use.

    The best one for the CPU is chosen at import. The environment variable ``PROXFIT_ISA`` forces another.

    Returns
    -------
    dict
        ``isa`` is the instruction set in use and ``vector_bits`` its register width, ``available`` lists
        those that run here, and ``eigen`` is Eigen's version.
    """
    return {"isa": ISA, "vector_bits": core.vector_bits, "available": AVAILABLE, "eigen": core.eigen_version}

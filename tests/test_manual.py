"""The manual and the examples: their code runs, their links lead somewhere, and they cover the public names."""

import inspect
import re
import runpy
import sys
import tracemalloc
from pathlib import Path

import dask
import matplotlib.pyplot as plt
import numpy as np
import pytest

import proxfit
from helpers import data_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
PUBLIC = {
    prefix + name: getattr(module, name)
    for prefix, module in [
        ("", proxfit),
        *((f"{name}.", getattr(proxfit, name)) for name in ("losses", "penalties", "plot", "reference")),
    ]
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}


def by_name(path):
    return path.name


def blocks(page, language):
    return list(re.finditer(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL))


@pytest.fixture
def script(monkeypatch, tmp_path):
    """Runs a file in an empty folder, with no screen."""
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().draw_without_rendering())

    def run(path, *arguments):
        monkeypatch.setattr(sys, "argv", [str(path), *map(str, arguments)])
        return runpy.run_path(str(path), run_name="__main__")

    yield run
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=by_name)
@pytest.mark.usefixtures("script")
def test_python_blocks_run(page, capsys):
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        lines_before = block.string.count("\n", 0, block.start(1))
        exec(compile("\n" * lines_before + block[1], str(page), "exec"), namespace)
    if page.name == "guide.md":
        printed = capsys.readouterr().out.splitlines()
        (shown,) = blocks(page, "text")
        # The gap is rounding error, which differs between CPUs.
        assert [line for line in shown[1].splitlines() if line not in printed and "gap" not in line] == []


@pytest.mark.parametrize("page", PAGES, ids=by_name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        if not anchor:
            assert target.exists(), file
            continue
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_page_and_example_is_listed():
    readme, guide = (path.read_text("utf-8") for path in (PAGES[0], ROOT / "docs/guide.md"))
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [path.name for path in EXAMPLES if f"(../examples/{path.name})" not in guide] == []
    assert len(EXAMPLES) >= 8


@pytest.mark.parametrize("example", EXAMPLES, ids=by_name)
def test_example_reaches_its_conclusion(example, script):
    assert "\nassert " in example.read_text("utf-8").replace("    ", "")
    script(example)


def test_correlated_copy_on_boston(script):
    boston = data_file("boston.npz")
    assert script(ROOT / "examples/04_correlated_copy.py", boston)["X"].shape == (506, 13)


def test_picture_is_small_and_its_script_draws_it(script, tmp_path):
    (tmp_path / "docs").mkdir()
    script(ROOT / "docs/diabetes.py")
    drawn, kept = (plt.imread(folder / "docs/diabetes.png") for folder in (tmp_path, ROOT))
    assert drawn.shape == kept.shape
    assert np.abs(drawn - kept).mean() < 0.05  # fonts shift between versions of matplotlib
    assert (ROOT / "docs/diabetes.png").stat().st_size < 40_000


def test_api_page_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in PUBLIC if not re.search(rf"`{re.escape(name)}[`(]", page)] == []


def documented_names(item):
    """The entries of a numpydoc docstring, by section."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(item), flags=re.MULTILINE)
    return {
        title: {
            name
            for line in re.findall(r"^\S[^:\n]*", body, re.MULTILINE)
            for name in re.findall(r"\w+", line)
        }
        for title, body in zip(parts[::2], parts[1::2], strict=True)
    }


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_is_numpydoc(name):
    item = PUBLIC[name]
    assert item.__doc__
    assert not item.__doc__.startswith(f"{item.__name__}("), "a dataclass's stand-in"
    sections = documented_names(item)
    described = sections.get("Parameters", set()) | sections.get("Attributes", set())
    if not getattr(item, "_is_protocol", False):
        assert set(inspect.signature(item).parameters) - described == set()
    if inspect.isfunction(item):
        assert "Returns" in sections
    for method, member in inspect.getmembers(item, inspect.isfunction):
        assert method.startswith("_") or inspect.getdoc(member), method


def test_the_memory_map_recipe_stays_out_of_memory(script, tmp_path):
    (recipe,) = (block[1] for block in blocks(ROOT / "docs/dask.md", "python") if "def mapped" in block[1])
    namespace = {}
    exec(recipe, namespace)
    X = np.random.default_rng(0).integers(0, 3, (600_000, 50), np.int8)
    np.save(tmp_path / "large.npy", X)
    y = X[:, 0] + 0.0
    tracemalloc.start()
    try:
        with dask.config.set(scheduler="synchronous"):
            model = proxfit.Ridge().fit(namespace["mapped"](tmp_path / "large.npy", rows=10_000), y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.coef_[0] == pytest.approx(1, rel=1e-4)
    assert peak < X.nbytes / 2

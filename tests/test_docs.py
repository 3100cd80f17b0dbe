"""The manual: its programs run, its links lead somewhere, and the paths that it names exist.

`docs/build_site.py` checks the rest, which needs the built site.
"""

import re
import runpy
import shutil
import tomllib

import pytest
from support import ROOT, run_python

import agog as ag

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
INTERNALS = [
    ROOT / "CONTRIBUTING.md",
    ROOT / "docs/architecture.md",
    *sorted(ROOT.glob("docs/internals/*.md")),
]
SOURCE_FOLDERS = ["ir", "passes", "backend", "runtime", "frontend"]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def paths_named_in(page):
    """The words in backticks or shell blocks that have a slash, or end in the extension of a file."""
    code = [*re.findall(r"`([^`]+)`", prose(page)), *blocks(page, "sh")]
    path = r"[\w.-]+/[\w./-]*|[\w.-]+\.(py|md|toml)"
    words = {word for text in code for word in text.split() if not word.startswith(".venv/")}
    return {word for word in words if re.fullmatch(path, word)}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name_of)
def test_the_code_in_the_docs_runs(page, tmp_path):
    program = "\n".join([*blocks(page, "python"), "print('finished')"])
    (script := tmp_path / "page.py").write_text(program, "utf-8")
    assert run_python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')").endswith(
        "finished\n"
    )


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "pycon")], ids=name_of)
def test_the_sessions_in_the_docs_show_true_output(page):
    session = "\n".join(blocks(page, "pycon"))
    program = f"""
        import doctest
        test = doctest.DocTestParser().get_doctest({session!r}, {{"__name__": "__main__"}}, "page", None, 0)
        print(*doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test))
    """
    assert run_python(program) == f"0 {session.count('>>> ')}\n"  # failed, and attempted


def test_the_tutorial_is_such_a_session():
    assert "".join(blocks(ROOT / "docs/tutorial.md", "pycon")).count(">>> ") > 10


@pytest.mark.quick
@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for name, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w\- ]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.quick
@pytest.mark.parametrize("page", INTERNALS, ids=name_of)
def test_the_paths_in_the_internals_pages_exist(page):
    paths = paths_named_in(page)
    assert paths
    assert [path for path in sorted(paths) if not (ROOT / path).exists()] == []


def test_the_map_has_every_source_folder():
    packages = {
        f"{name_of(file.parent)}/" for top in SOURCE_FOLDERS for file in (ROOT / top).rglob("__init__.py")
    }
    assert packages - paths_named_in(ROOT / "docs/internals/repository.md") == set()


def test_every_page_is_in_the_navigation():
    navigation = str(tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"])
    assert [page for page in PAGES if repr(name_of(page)) not in navigation] == []


def test_every_example_is_listed():
    listed = re.findall(r"\]\(\.\./(examples/\w+\.py)\)", prose(ROOT / "docs/examples.md"))
    assert set(listed) == set(map(name_of, ROOT.glob("examples/*.py")))


def test_the_reference_is_that_of_the_records():
    page = runpy.run_path(str(ROOT / "docs/generate_reference.py"))["page"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == page, "run python docs/generate_reference.py"


def test_the_ir_text_in_the_docs_runs():
    fixed, symbolic = re.findall(
        r"^agog.ir version.*?^}$", (ROOT / "docs/ir.md").read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    assert ag.from_ir(fixed)(ag.full((2, 3), 8.0), True).tolist() == [[2] * 3] * 2
    assert str(ag.ir.parse(symbolic)).count("?") == symbolic.count("?")


@pytest.mark.slow
def test_recording_benchmarks_writes_their_figures_and_not_their_goals(tmp_path):
    pytest.importorskip("matplotlib", reason="recording draws a chart")
    from benchmarks.harness import Goal, Row
    from benchmarks.record import HEADLINES, record

    (tmp_path / "images").mkdir()
    shutil.copy(ROOT / "docs/performance.md", tmp_path)

    def rows(*pairs):
        return [
            Row(name, 1, "NumPy", ratio, ratio, Goal(("NumPy",), must=0.5, aim=6)) for name, ratio in pairs
        ]

    groups = {
        "models": rows(*((name, 2) for name in HEADLINES.values())),
        "npbench": rows(("a", 2), ("a, first call", 3), ("b", 8)),
        "sweep": rows(("`add`, tiny", 16), ("`sort`, tiny", 0.25)),
    }
    record("A machine", groups, tmp_path)
    page = (tmp_path / "performance.md").read_text("utf-8")
    assert "\n| NPBench | NumPy | 2 | 4.00x | a | 2.00x |\n" in page
    assert "is 2.00x, and 1 are under 0.5x: `sort`, tiny (0.25x)." in page
    assert not re.search(r"Must|Aim|\(short\)", page)

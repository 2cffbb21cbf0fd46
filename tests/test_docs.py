"""The `python` blocks of each page run in order, its links lead somewhere, and the README's commands work."""

import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import zarr
from click.testing import CliRunner

from gapkernel.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    if page.name == "pytorch.md":
        pytest.importorskip("botorch", reason='PyTorch is large, so only pip install ".[torch]" botorch brings it')
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), names)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", re.sub(r"`[^`\n]*`", "", prose(page))):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def fasta(sequences):
    return "".join(f">s{i}\n{sequence}\n" for i, sequence in enumerate(sequences))


RANDOM_DNA = ["".join(row) for row in np.random.default_rng(0).choice(list("ACGT"), (21, 30))]
PEAKS = [s[:9] + "TGACTCAGCATTG" + s[9:] for s in RANDOM_DNA[:11]]
JOB_FILES = {
    "reviews.csv": "text,label\ngood film,yes\nvery good,yes\nbad film,no\nvery bad,no\n",
    "new.csv": "text\na good book\n",
    "peaks.fa": fasta(PEAKS[:10]),
    "background.fa": fasta(RANDOM_DNA[11:]),
    "new.fa": fasta(PEAKS[10:]),
    "esol.csv": "smiles,solubility\n" + "".join(f"{'C' * n}{'O' if n % 2 else 'Cl'},{n % 2}\n" for n in range(1, 9)),
    "new.smi": "CCCCO butanol\n",
    "names.csv": "text\nHamburg\nToulouse\nhamburg\n",
    "corpus.tsv": "text\nscience\nconscience\n",
}
JOB_RESULTS = {
    "Classify texts": lambda rows: rows[1][1] == "yes",
    "Model DNA": lambda rows: rows[1][1] == "1",
    "Predict a molecule's property": lambda rows: float(rows[1][1]) > 0.5,
    "Find duplicates": lambda rows: [row[:2] for row in rows[1:]] == [["1", "3"]],
    "Compute a big matrix": lambda _: zarr.open_array("K.zarr")[:].diagonal().tolist() == [1, 1],
}


@pytest.mark.parametrize("job", JOB_RESULTS)
def test_the_readmes_path_for_each_job(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in JOB_FILES.items():
        Path(name).write_text(content)
    (row,) = re.findall(rf"^\| {job} \|.*", prose(PAGES[0]), re.MULTILINE)
    results = [CliRunner().invoke(main, command) for command in re.findall(r"`gapkernel (.*?)`", row)]
    assert [result.exit_code for result in results] == [0] * len(results), [result.stderr for result in results]
    assert JOB_RESULTS[job]([line.split("\t") for line in results[-1].stdout.splitlines()])

"""From peaks and a VCF file to variant scores and a track, on a small generated genome."""

import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from Bio import bgzf

import gapkernel as gk
from gapkernel.formats import ReadError

MOTIF, WIDTH, LENGTH = "TGACTCAGC", 40, 6
KERNEL = f"--kernel lsgkm --length {LENGTH} --informative 4 --mismatches 2"
SUMMITS, GAP = range(100, 2000, 100), slice(2100, 2300)


def chromosome(seed):
    """A motif around each summit, a masked repeat and a gap."""
    bases = np.random.default_rng(seed).choice(list("ACGT"), 2500)
    for summit in SUMMITS:
        bases[summit - 4 : summit + 5] = list(MOTIF)
    bases[GAP] = "N"
    text = "".join(bases)
    return text[:450] + text[450:850].lower() + text[850:]


GENOME = {"chr1": chromosome(1), "chr2": chromosome(2), "chrM": chromosome(3)[:300]}
CHR1 = GENOME["chr1"].upper()
FASTA = "".join(
    f">{name} x\n" + "".join(f"{s[i : i + 60]}\n" for i in range(0, len(s), 60)) for name, s in GENOME.items()
)


@pytest.fixture
def run(run, seams):
    seams.set(BATCH_BASES=250)
    Path("genome.fa").write_text(FASTA)
    items = [CHR1[start : start + WIDTH] for start in range(30, 630, 50)]
    kernel = gk.LSGKM(LENGTH, informative=4, mismatches=2)
    gk.Model(kernel, items, np.resize([-1, 1], len(items)), 0.3, [-1, 1]).save("m.model")
    return run


def write_vcf(*rows):
    lines = [
        "##fileformat=VCFv4.2",
        "#CHROM\tPOS\tID\tREF\tALT\tQUAL",
        *("\t".join(map(str, (*row, "."))) for row in rows),
    ]
    Path("calls.vcf.gz").write_bytes(gzip.compress("\r\n".join(lines).encode()))


def window_sum(model, s):
    return model.scores([s[i : i + LENGTH] for i in range(len(s) - LENGTH + 1)]).sum()


def test_the_whole_job(run):
    rows = [(name, summit) for name in ("chr1", "chr2") for summit in SUMMITS]
    peaks = "".join(f"{name}\t{at - 70}\t{at + 10}\t.\t0\t.\t5.1\t-1\t-1\t70\n" for name, at in rows)
    Path("peaks.narrowPeak.gz").write_bytes(gzip.compress(f"track name=peaks\n{peaks}".encode()))
    Path("others.bed").write_text("".join(f"{name}\t{at + 40}\t{at + 60}\n" for name, at in rows))
    train = f"train --positive peaks.narrowPeak.gz --negative others.bed --genome genome.fa --width {WIDTH} {KERNEL}"
    names, values = run(f"{train} --cv 2 --group chrom -o tf.model").rows[:2]
    assert float(values[names.index("AUC")]) > 0.9

    run("attribute tf.model peaks.narrowPeak.gz --genome genome.fa -o weights.tsv")
    weights = np.loadtxt("weights.tsv", skiprows=1, usecols=3).reshape(len(rows), WIDTH)
    assert abs(weights.mean(axis=0).argmax() - WIDTH // 2) <= 4
    run("attribute tf.model peaks.narrowPeak.gz --genome genome.fa --hypothetical -o H.npz --one-hot S.npz")
    scores, one_hot = (np.load(name)["arr_0"] for name in ("H.npz", "S.npz"))
    assert scores.shape == one_hot.shape == (len(rows), 4, WIDTH)
    np.testing.assert_allclose((scores * one_hot).sum(axis=1), weights, atol=1e-12)
    assert MOTIF in "".join("ACGT"[base] for base in scores.mean(axis=0).argmax(axis=0))

    write_vcf(("1", 501, "in", "T", "G"), ("1", 551, "out", CHR1[550], "ACGT".replace(CHR1[550], "")[0]))
    found = run("variants tf.model calls.vcf.gz --genome genome.fa").rows
    assert float(found[1][-1]) < -abs(float(found[2][-1]))

    run("scan tf.model genome.fa --where id=chr2 --step 10 -o track.bedGraph")
    starts, scores = np.loadtxt("track.bedGraph", usecols=(1, 3)).T
    assert min(abs(starts[scores.argmax()] + 5 - summit) for summit in SUMMITS) <= 20

    # The model travels to LS-GKM's format and to deltaSVM's, and both give the same scores of variants.
    run(f"{train} -o tf.model.txt.gz")
    run("weights tf.model --all -o weights.txt")
    assert gzip.decompress(Path("tf.model.txt.gz").read_bytes()).startswith(b"svm_type c_svc")
    for model in ("tf.model.txt.gz", "weights.txt"):
        again = run(f"variants {model} calls.vcf.gz --genome genome.fa --width {WIDTH}").rows
        assert [float(row[-1]) for row in again[1:]] == pytest.approx([float(row[-1]) for row in found[1:]], abs=1e-2)
    assert float(again[1][-2]) == pytest.approx(float(again[1][-1]))


@pytest.mark.parametrize("unknown", ["skip", "A"])
def test_attribute_writes_arrays_and_a_column_for_each_base(run, unknown):
    model, X = gk.load("m.model"), [CHR1[90:110].lower(), CHR1[190:205] + "NACGT", CHR1[290:300]]
    model = model.replace(kernel=model.kernel.replace(unknown=unknown), items=model.items)
    model.save("m.model")
    for name, count in [("even.fa", 2), ("uneven.fa", 3)]:
        Path(name).write_text("".join(f">s{k}\n{s}\n" for k, s in enumerate(X[:count])))
    header, *rows = run("attribute m.model uneven.fa --hypothetical").rows
    assert header == ["id", "position", "symbol", *"ACGT"] and rows[-1][:3] == ["s2", "10", X[2][-1]]
    expected = np.concatenate([model.hypothetical([s])[0] for s in X])
    np.testing.assert_allclose(np.array([row[3:] for row in rows], float), expected, atol=1e-12)

    run("attribute m.model even.fa -o W.npz --one-hot S.npz")
    read = [s.upper().replace("N", "A" if unknown == "A" else "N") for s in X[:2]]
    one_hot = np.array([[[letter == base for letter in s] for base in "ACGT"] for s in read])
    assert np.array_equal(np.load("S.npz")["arr_0"], one_hot)
    np.testing.assert_allclose(np.load("W.npz")["arr_0"], one_hot * [[model.attribute(s)] for s in X[:2]])

    gk.Model(gk.Substring(2), X, [1, 1, 1]).save("text.model")
    for arguments, cause in [
        ("m.model uneven.fa --hypothetical -o H.npz", "has 10 bases, but the first has 20"),
        ("m.model even.fa --one-hot T.npz", "goes with an array"),
        ("m.model even.fa -o H.npz --one-hot ./H.npz", "a name of its own"),
        ("m.model even.fa -o H.npz --one-hot S.npz", "exists"),
        ("m.model even.fa --mutations --hypothetical", "a table of their own"),
        ("m.model even.fa --out-format npz", "cannot go to standard output"),
        ("text.model even.fa -o H.npz", "alphabet is not ACGT"),
        ("text.model even.fa --hypothetical", "need LSGKM or its rbf"),
    ]:
        assert cause in " ".join(run(f"attribute {arguments}", status=1).stderr.split())
    assert not Path("H.npz").exists()


@pytest.mark.usefixtures("run")
def test_regions_are_read_as_people_have_them():
    lines = [
        "browser position chr1",
        "track name=x",
        "# note",
        "chrom\tstart\tend",
        "1\t440\t461\ta\t7",
        "MT 0 4 b 8",
        "",
    ]
    Path("a.bed").write_text("\r\n".join(lines))
    records = gk.read("a.bed", genome="genome.fa", label="score", keep=["chrom", "4"])
    assert records.items == [CHR1[440:461], GENOME["chrM"][:4]] and records.ids == ["1:440-461", "MT:0-4"]
    assert (records.labels, records.columns) == (["7", "8"], {"chrom": ["1", "MT"], "4": ["a", "b"]})
    assert gk.read("a.bed", genome="genome.fa", where={"chrom": "MT"}, id="name").ids == ["b"]
    with pytest.warns(UserWarning, match="leaves its chromosome is left out in 1 row, first on line 6"):
        assert gk.read("a.bed", genome="genome.fa", width=7).ids == ["1:447-454"]
    Path("b.bed").write_text("".join(f"chr1\t100\t200\t.\t0\t-\t1\t1\t1\t{summit}\n" for summit in (10, -1)))
    with bgzf.BgzfWriter("genome.fa.gz") as file:
        file.write(FASTA)
    assert gk.read("b.bed", genome="genome.fa.gz", width=8).items == [CHR1[106:114], CHR1[146:154]]


@pytest.mark.usefixtures("run")
def test_a_genome_in_a_folder_that_cannot_be_written_is_indexed_elsewhere(monkeypatch):
    Path("a.bed").write_text("chr1\t0\t9\n")
    monkeypatch.setattr("os.access", lambda *_: False)
    assert gk.read("a.bed", genome="genome.fa").items == [CHR1[:9]] and not Path("genome.fa.fai").exists()


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(
    ("line", "genome", "message"),
    [
        ("chr1\t0\t9", None, "with genome="),
        ("chr1\t0\t9", "absent.fa", "not a file"),
        ("chr1\t0\t9", "plain.fa.gz", "pack it again with bgzip"),
        ("chr1\t0\t9", "a.bed", "cannot be indexed"),
        ("chr3\t0\t9", "genome.fa", "'chr3' on line 1 is not among 'chr1', 'chr2', 'chrM'.*assembly"),
        ("M\t0\t2", "twice.fa", "could be the genome's 'chrM', 'MT'.*assembly"),
        ("chrM\t290\t301", "genome.fa", "ends past chrM's 300 bases.*assembly"),
        ("chr1\t9\t0", "genome.fa", "ends before it starts"),
        ("chr1\t1e5\t2e5", "genome.fa", "line 1 .* not a chromosome, a start and an end"),
    ],
)
def test_regions_that_do_not_fit_the_genome_stop_the_read(line, genome, message):
    Path("a.bed").write_text(line)
    Path("plain.fa.gz").write_bytes(gzip.compress(FASTA.encode()))
    Path("twice.fa").write_text(">chrM\nAC\n>MT\nGT\n")
    with pytest.raises(ReadError, match=message):
        gk.read("a.bed", genome=genome)


@pytest.mark.parametrize("width", [WIDTH, 9])
def test_each_allele_is_scored_between_the_flanks_of_its_ref(run, width):
    rows = [("chr1", at + 1, f"v{at}", CHR1[at : at + size], "A,cGT") for at in (99, 460, 2097) for size in (1, 2, 5)]
    write_vcf(*rows)
    found, model = run(f"variants m.model calls.vcf.gz --genome genome.fa --width {width}").rows, gk.load("m.model")
    assert found[0] == ["chrom", "pos", "id", "ref", "alt", "ref_score", "alt_score", "change", "delta_svm"]
    for row, (chrom, pos, id, ref, alt) in zip(
        found[1:], [(*r[:4], a) for r in rows for a in ("A", "cGT")], strict=True
    ):
        start = pos - 1 + len(ref) // 2 - width // 2
        pair = [CHR1[start : start + width], CHR1[start : pos - 1] + alt + CHR1[pos - 1 + len(ref) : start + width]]
        (before, after), sums = model.scores(pair), [window_sum(model, s) for s in pair]
        assert row[:5] == [chrom, str(pos), id, ref, alt]
        assert list(map(float, row[5:])) == pytest.approx([before, after, after - before, sums[1] - sums[0]], abs=1e-9)


@pytest.mark.parametrize("changes", [{}, {"reverse_complement": False}, {"center": (50, 3)}], ids=str)
def test_many_variants_take_delta_svm_from_the_table_of_windows(run, seams, changes):
    model = gk.load("m.model")
    model = gk.Model(model.kernel.replace(**changes), model.items, model.weights, model.bias)
    model.save("m.model")
    seams.set(BATCH_BASES=4000)
    seams.forbid("scored_windows")
    places = [*range(100, 2000, 5), 2098, 100]  # then one beside the gap, and one out of order
    write_vcf(*(("chr1", at + 1, ".", CHR1[at], "GA") for at in places))
    found = run("variants m.model calls.vcf.gz --genome genome.fa --width 20").rows
    for at, row in list(zip(places, found[1:], strict=True))[-120::7]:
        ref, alt = (CHR1[at - 10 : at] + allele + CHR1[at + 1 : at + 10] for allele in (CHR1[at], "GA"))
        assert float(row[-1]) == pytest.approx(window_sum(model, alt) - window_sum(model, ref), abs=1e-9)


def test_an_allele_that_cannot_be_scored_keeps_its_row_and_is_counted(run):
    write_vcf(
        ("chr1", 101, "=x", "N", "<DEL>,*,G]chr2:5],."),
        ("chr1", 3, ".", CHR1[2], "A"),
        ("chr1", 2499, ".", CHR1[2498], "A"),
        ("chr1", 101, ".", CHR1[100:150], "A"),
        ("chr1", 101, ".", CHR1[100], "A"),
    )
    result = run(f"variants m.model calls.vcf.gz --genome genome.fa --width {WIDTH}")
    assert [row[5:] == [""] * 4 for row in result.rows[1:]] == [True] * 7 + [False] and result.rows[1][2] == "'=x"
    for counted in (
        "missing has no scores in 4 rows",
        "chromosome has no scores in 2 rows",
        "window has no scores in 1",
    ):
        assert counted in result.stderr


@pytest.mark.parametrize(("pos", "ref"), [(101, "G"), (100, "CA"), (3, "NNX"), (2501, "A")])
def test_a_ref_that_differs_from_the_genome_stops_the_run(run, pos, ref):
    write_vcf(("chr1", 101, ".", "T", "A"), ("chr1", pos, ".", ref, "A"))
    result = run(f"variants m.model calls.vcf.gz --genome genome.fa --width {WIDTH} -o out.tsv", 1)
    assert f"line 4 has the REF {ref!r}" in result.stderr and "assembly" in result.stderr
    assert not Path("out.tsv").exists()


def test_only_a_window_model_without_rbf_has_delta_svm(run):
    model = gk.load("m.model")
    gk.Model(model.kernel.rbf(), model.items, model.weights).save("rbf.model")
    write_vcf(("chr1", 101, ".", "T", "A"))
    assert run("variants rbf.model calls.vcf.gz --genome genome.fa --width 20").rows[0][-1] == "change"
    write_vcf(("chr1", 101, ".", "T", "<DEL>"))
    assert run("variants m.model calls.vcf.gz --genome genome.fa --width 20").rows[1][4:] == ["<DEL>", *[""] * 4]
    assert "pass --width" in run("variants rbf.model calls.vcf.gz --genome genome.fa", 1).stderr
    assert "pass --genome" in run("variants rbf.model calls.vcf.gz", 1).stderr


@pytest.mark.parametrize(
    ("ref_ids", "alt_ids", "order"),
    [
        ("a b c", "a b c", [0, 1, 2]),
        ("a b c", "a c b", [0, 2, 1]),
        ("a b a", "b a a", [1, 0, 2]),
        ("a b c", "x y z", [0, 1, 2]),
        ("a b c", "x b z", [0, 1, 2]),
        ("1 2 3", "1 3 4", [0, 1, 2]),
        ("a b c", "b c d", None),
    ],
)
@pytest.mark.parametrize("piped", [False, True])
def test_two_files_pair_by_id_if_they_have_the_same_ids(run, ref_ids, alt_ids, order, piped):
    ref, alt = [CHR1[90:110], CHR1[190:215], CHR1[300:304]], [CHR1[10:30], CHR1[30:50], CHR1[50:70]]
    for name, ids, sequences in (("ref.fa", ref_ids, ref), ("alt.fa", alt_ids, alt)):
        Path(name).write_text("".join(f">{id}\n{s}\n" for id, s in zip(ids.split(), sequences, strict=True)))
    command = "variants m.model ref.fa - --format fasta" if piped else "variants m.model ref.fa alt.fa"
    result, model = run(command, int(order is None), Path("alt.fa").read_text()), gk.load("m.model")
    if order is None:
        assert "'b' at different places, but only one has 'a'" in result.stderr
        return
    assert [row[:2] for row in result.rows[1:]] == [
        [a, alt_ids.split()[i]] for a, i in zip(ref_ids.split(), order, strict=True)
    ]
    expected = [
        [model.scores([alt[i]])[0], window_sum(model, alt[i]) - window_sum(model, s)]
        for s, i in zip(ref, order, strict=True)
    ]
    np.testing.assert_allclose(np.array([row[3::2] for row in result.rows[1:]], float), expected, atol=1e-9)


@pytest.mark.parametrize(("width", "step"), [(WIDTH, 7), (20, 20), (300, 1)])
@pytest.mark.parametrize(
    "kernel", [None, gk.GappedKmer(LENGTH, informative=4, reverse_complement=True)], ids=["lsgkm", "refusing N"]
)
def test_a_scan_scores_each_slice_that_has_a_known_window(run, width, step, kernel):
    model = gk.load("m.model")
    if kernel:
        gk.Model(kernel, model.items, model.weights).save("m.model")
        model = gk.Model(kernel.replace(unknown="skip"), model.items, model.weights)
    slices = [
        (name, start, text[start : start + width].upper())
        for name, text in GENOME.items()
        for start in range(0, len(text) - width + 1, step)
        if max(map(len, text[start : start + width].split("N"))) >= LENGTH
    ]
    result = run(f"scan m.model genome.fa --width {width} --step {step}")
    middle = (width - step) // 2
    assert [row[:3] for row in result.rows] == [[n, str(at + middle), str(at + middle + step)] for n, at, _ in slices]
    assert [float(row[3]) for row in result.rows] == pytest.approx(model.scores([s for *_, s in slices]), abs=1e-9)
    assert result.stderr.startswith(f"Scored {len(slices):,} slices, and left out")


def test_a_scan_without_a_slice_says_so_on_a_terminal(run, monkeypatch):
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True)
    Path("gap.fa").write_text(">gap\n" + "N" * 30)
    result = run("scan m.model gap.fa --width 20")
    assert not result.stdout.strip() and "Scored 0 slices, and left out 11" in result.stderr


def test_a_scan_refuses_what_a_bedgraph_cannot_show(run):
    assert "smaller --step" in run("scan m.model genome.fa --width 20 --step 21", 1).stderr
    assert "larger --width" in run("scan m.model genome.fa --width 5", 1).stderr
    assert "no record has" in run("scan m.model genome.fa --width 20 --where id=1", 1).stderr


@pytest.mark.parametrize("command", ["scan m.model long.fa --step 20", "variants m.model calls.vcf --genome genome.fa"])
def test_a_larger_input_takes_no_more_memory(run, seams, command):
    def peak(count):
        Path("long.fa").write_text(">on-one-line\n" + CHR1[:100] * count)
        Path("calls.vcf").write_text("chr1\t101\t.\tT\tA\n" * count)
        tracemalloc.start()
        try:
            run(f"{command} --width 20 -o out-{count} --out-format {'bedgraph' if 'scan' in command else 'tsv'}")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    seams.set(BATCH_BASES=8000, BLOCK=2**12)
    peak(1)  # loads the code
    assert peak(9000) - peak(1000) < 8000 * 30  # the interpreter's own caches fill by up to 130 kB

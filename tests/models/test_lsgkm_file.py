import gzip

import numpy as np
import pytest

import gapkernel as gk
from gapkernel import load
from gapkernel.formats import ReadError

TEXT = """svm_type c_svc
kernel_type gkm_esttrunc
L 6
k 4
d 2
norc 0
nr_class 2
total_sv 2
rho 0.25
label 1 -1
nr_sv 1 1
SV
0.5 acgtTGCAACGTAGCT
-1 TTGACGNACGATCA
"""
KERNEL = gk.LSGKM(6, informative=4, mismatches=2, unknown="A")


@pytest.fixture
def loaded(tmp_path):
    def loaded(content):
        (path := tmp_path / "m.model.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(path)

    return loaded


@pytest.mark.parametrize(
    "content", [TEXT, TEXT.replace("\n", "\r\n"), TEXT + "\n", gzip.compress(TEXT.encode(), mtime=0)]
)
def test_a_score_is_the_weighted_sum_less_rho(content, loaded):
    model, X = loaded(content), ["ACGTTGCAACG", "TTGACGAACGA"]
    expected = KERNEL.gram(X, ["ACGTTGCAACGTAGCT", "TTGACGAACGATCA"]) @ [0.5, -1] - 0.25
    np.testing.assert_allclose(model.scores(X), expected, atol=1e-12)
    assert model.predict(X).tolist() == [1, -1]


@pytest.mark.parametrize(
    ("old", "new", "kernel"),
    [
        ("gkm_esttrunc", "gkm_cnt", KERNEL.replace(estimate=None)),
        ("gkm_esttrunc", "gkm_estfull", KERNEL.replace(estimate="full")),
        ("gkm_esttrunc", "gkmrbf\ngamma 2", KERNEL.rbf(2)),
        ("gkm_esttrunc", "wgkm\nM 50\nH 20", KERNEL.replace(center=(50, 20))),
        ("gkm_esttrunc", "wgkmrbf\ngamma 0.5\nM 50\nH 20", KERNEL.replace(center=(50, 20)).rbf(0.5)),
        ("gkm_esttrunc", "gkm_cnt_rbf\ngamma 2", KERNEL.replace(estimate=None).rbf(2)),
        ("norc 0", "norc 1", KERNEL.replace(reverse_complement=False)),
        ("norc 0\n", "", KERNEL),
    ],
)
def test_kernel_types(old, new, kernel, loaded, tmp_path):
    model = loaded(TEXT.replace(old, new))
    assert model.kernel == kernel
    model.save(path := tmp_path / "again.model.txt.gz")
    assert gzip.decompress(path.read_bytes()).startswith(b"svm_type c_svc\n") and load(path).kernel == kernel


def test_what_is_written_is_what_lsgkm_writes(tmp_path):
    items, path = [b"TTGACGNACGATCA", b"GGGGGG", b"acgtTGCAACGTAGCT"], tmp_path / "m.model.txt"
    gk.Model(KERNEL, items, [-1, 0, 0.5], -0.25, ["no", "yes"]).save(path)
    assert path.read_text() == TEXT.replace("acgt", "ACGT").replace("GNA", "GAA")
    regression = gk.Model(KERNEL.replace(center=(50, 20)).rbf(0.1), items, [1 / 3, 1e-20, -2], 1 / 7)
    regression.save(path)
    assert path.read_text().startswith(
        "svm_type epsilon_svr\nkernel_type wgkmrbf\nL 6\nk 4\nd 2\nnorc 0\ngamma 0.1\nM 50\nH 20\n"
        f"nr_class 2\ntotal_sv 3\nrho {-1 / 7}\nSV\n{1 / 3} "
    )


@pytest.mark.parametrize(
    ("kernel", "others", "cause"),
    [
        (gk.GappedKmer(6, informative=4), {}, "only the kernel LSGKM"),
        (2 * KERNEL, {}, "only the kernel LSGKM"),
        (KERNEL.replace(unknown="skip"), {}, "unknown='A'"),
        (KERNEL.replace(normalize=False), {}, "always normalises"),
        (KERNEL.replace(estimate="full").rbf(), {}, "no kernel with"),
        (KERNEL.replace(estimate=None, center=(50, 50)), {}, "no kernel with"),
        (KERNEL.replace(estimate=None, reverse_complement=False).rbf(), {}, "both strands"),
        (KERNEL.replace(center=(255, 50)), {}, "wraps to 0"),
        (KERNEL.replace(length=13), {}, "3 to 12 bases"),
        (KERNEL, {"items": ["A" * 2048]}, "first 2,047 bases"),
        (KERNEL, {"items": ["ACG"]}, "as long as a window"),
        (KERNEL, {"weights": [[1, 2, 3]]}, "one output"),
        (KERNEL, {"classes": [0, 1], "calibration": [[1, 0]]}, "no calibration"),
    ],
)
def test_a_model_that_lsgkm_would_score_differently_is_not_written(kernel, others, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        gk.Model(kernel, **{"items": ["ACGT" * 5], "weights": [1], **others}).save(tmp_path / "m.model.txt")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("table", "score"),
    [
        ("AAC\t1\nACG\t-0.25\n", 1 - 0.25 - 0.25 + 1 + 1),  # CGT and GTT stand under their reverse complements
        ("# window\tweight\r\naac 1\r\n\r\nACG\t-.25", 2.5),
        ("window\tweight\nAAC\t1\nACG\t-0.25\n", 2.5),
        ("AAC\t1\nGTT\t3\nACG\t-0.25\n", 1 - 0.25 - 0.25 + 3 + 1),
        ("ACGT\t2\nAACG\t1\n", 1 + 2 + 1),  # ACGT is its own, and counts once
    ],
)
def test_a_table_of_deltasvm_sums_the_weights_of_the_windows(table, score, loaded):
    with pytest.warns(UserWarning, match="only [34] of the (64|256) windows have a weight"):
        np.testing.assert_allclose(loaded(table).scores(["AACGTTNaac"]), [score], atol=1e-12)


@pytest.mark.parametrize("line", ["AC\t1", "ACN\t1", "ACG\tnan", "ACG\t1\t2", "AAC\t2"])
def test_a_fault_in_a_table_is_named_by_its_line(line, loaded):
    with pytest.raises(ReadError, match="line 2 "):
        loaded(f"AAC\t1\n{line}\n")


def test_classes_follow_the_header(loaded):
    assert loaded(TEXT.replace("label 1 -1", "label -1 1")).classes.tolist() == [1, -1]
    assert loaded(TEXT.replace("c_svc", "epsilon_svr").replace("label 1 -1\n", "")).classes is None


@pytest.mark.parametrize("whole", [TEXT.encode(), gzip.compress(TEXT.encode(), mtime=0)], ids=["text", "gzip"])
def test_every_cut_is_an_error(whole, loaded):
    for size in range(1, len(whole)):
        with pytest.raises(ReadError, match="cut off"):
            loaded(whole[:size])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gkm_esttrunc", "rbf", "a model of LIBSVM's with the kernel 'rbf'"),
        ("gkm_esttrunc", "gkmrbf", "no line for gamma"),
        ("L 6", "L six", "'six' for L"),
        ("k 4", "k 9", "describes no kernel: informative"),
        ("rho 0.25", "rho nan", "'nan' for rho"),
        ("label 1 -1", "label 1 2 3", "3 classes"),
        ("total_sv 2", "total_sv 1", "2 support vectors, but its header says 1"),
        ("0.5 acgt", "0.5 ac gt", "line 13 is not a coefficient and a sequence"),
    ],
)
def test_faults_are_named(old, new, message, loaded):
    with pytest.raises(ReadError, match=message):
        loaded(TEXT.replace(old, new))

import gzip

import numpy as np
import pytest

import gapkernel as gk
from gapkernel.models.file import ModelFileError
from gapkernel.models.loading import load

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
        ("norc 0", "norc 1", KERNEL.replace(reverse_complement=False)),
        ("norc 0\n", "", KERNEL),
    ],
)
def test_kernel_types(old, new, kernel, loaded):
    assert loaded(TEXT.replace(old, new)).kernel == kernel


def test_classes_follow_the_header(loaded):
    assert loaded(TEXT.replace("label 1 -1", "label -1 1")).classes.tolist() == [1, -1]
    assert loaded(TEXT.replace("c_svc", "epsilon_svr").replace("label 1 -1\n", "")).classes is None


@pytest.mark.parametrize("whole", [TEXT.encode(), gzip.compress(TEXT.encode(), mtime=0)], ids=["text", "gzip"])
def test_every_cut_is_an_error(whole, loaded):
    for size in range(1, len(whole)):
        with pytest.raises(ModelFileError, match="cut off"):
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
    with pytest.raises(ModelFileError, match=message):
        loaded(TEXT.replace(old, new))

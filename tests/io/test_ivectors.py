import gzip

import kaldiio
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_phonotactic.io import write_ivectors


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["v.ark", "v.txt.gz", "v.npz", "v.NPZ"])
def test_write_ivectors_round_trips_exactly(tmp_path, name, dtype):
    scales = 10.0 ** np.arange(-20, 20)
    vectors = (np.random.default_rng(0).normal(size=(3, 40)) * scales).astype(dtype)
    write_ivectors(tmp_path / name, ["z", "é", 7], vectors)
    if name.lower().endswith(".npz"):
        with np.load(tmp_path / name) as file:
            ids, actual = file["ids"].tolist(), file["ivectors"]
    else:
        data = (tmp_path / name).read_bytes()
        text = (gzip.decompress(data) if name.endswith(".gz") else data).decode()
        rows = [line.split() for line in text.splitlines()]
        assert {(row[1], row[-1]) for row in rows} == {("[", "]")}
        ids, actual = [r[0] for r in rows], np.array([r[2:-1] for r in rows], dtype)
    assert ids == ["z", "é", "7"]
    assert_array_equal(actual, vectors, strict=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("n_components", [1, 2])
def test_write_ivectors_is_readable_by_kaldiio(tmp_path, dtype, n_components):
    first_values = [1e-05, -3e-20, 2e16, 1.5e-07, 0, -0.0, 7, -1]
    vectors = np.array([[x, 0.5] for x in first_values], dtype)[:, :n_components]
    path = tmp_path / "v.ark"
    write_ivectors(path, range(len(vectors)), vectors)
    actual = [vector for _, vector in kaldiio.load_ark(str(path))]
    assert_array_equal(actual, vectors.astype(np.float32), strict=True)
    # Before 2.18.2, kaldiio needs the decimal point.
    assert all("." in line.split()[2] for line in path.read_text().splitlines())


@pytest.mark.parametrize(
    ("ids", "vectors", "message"),
    [
        (["a b"], [[1]], "contain a space"),
        ([""], [[1]], "empty"),
        *[([f"a{c}"], [[1]], "unprintable") for c in "\n\t\0\xa0\ufeff\udcff"],
        ([None], [[1]], "row 0 is None"),
        ([1, "1"], [[1], [2]], r"\['1'\] are repeated"),
        (["a"], [[1], [2]], "1 ids for 2 rows"),
        ("ab", [[1], [2]], "ids is a str"),
        ({"a", "b"}, [[1], [2]], "ids is a set"),
        (["a"], [[np.nan]], "NaN"),
        (["a"], [1, 2], "2D"),
    ],
)
def test_write_ivectors_error_keeps_existing_file(tmp_path, ids, vectors, message):
    path = tmp_path / "v.ark"
    path.write_text("old")
    with pytest.raises(ValueError, match=message):
        write_ivectors(path, ids, vectors)
    assert path.read_text() == "old"

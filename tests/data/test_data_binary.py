import gzip
import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cllbench
from cllbench.data.datasets import catalogue
from cllbench.data.datasets.catalogue import load_dataset
from cllbench.errors import InputError
from cllbench.training.checkpoint import Checkpoint, saved_cells

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 4, 5), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (6, 4, 5, 3), dtype=np.uint8)
LABELS = np.array([0, 7, 0, 7, 7, 0], np.uint8)
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


def idx(values):
    return struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes()


def write_idx(folder, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for part, rows in (("train", slice(4)), ("t10k", slice(4, None))):
        for kind, values in (("images-idx3", IMAGES), ("labels-idx1", LABELS)):
            content = idx(values[rows])
            (folder / f"{part}-{kind}-ubyte{suffix}").write_bytes(
                gzip.compress(content) if suffix else content
            )


def assert_is_the_sample(data):
    np.testing.assert_array_equal(data.features, IMAGES.reshape(6, 20))
    assert (data.classes, data.image_shape) == (("0", "7"), (1, 4, 5))
    assert data.labels.tolist() == [0, 1, 0, 1, 1, 0]
    assert data.is_test.tolist() == [False] * 4 + [True] * 2


@pytest.mark.parametrize(("inside", "suffix"), [("", ""), ("", ".gz"), ("raw", "")])
def test_idx_files_keep_their_split(tmp_path, inside, suffix):
    write_idx(tmp_path / inside, suffix)
    assert_is_the_sample(load_dataset(str(tmp_path)))


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_an_idx_file_cut_anywhere_is_named(tmp_path, suffix):
    write_idx(tmp_path, suffix)
    path = tmp_path / f"t10k-images-idx3-ubyte{suffix}"
    whole = path.read_bytes()
    for end in range(len(whole)):
        path.write_bytes(whole[:end])
        with pytest.raises(InputError, match=f"{path.name} is (truncated|not a readable gzip)"):
            load_dataset(str(tmp_path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "lacks the IDX file t10k-labels"),
        (b"<html>Not found</html>", "is not an IDX file"),
        (idx(LABELS[:3]), "has 3 labels for 2 images"),
        (idx(LABELS[:2]) + b"\0", "is too long"),
        (struct.pack(">HBB2I", 0, 8, 2, 10**9, 10**9), "past the limit"),
    ],
)
def test_a_wrong_idx_file_is_named(tmp_path, content, message):
    write_idx(tmp_path)
    path = tmp_path / "t10k-labels-idx1-ubyte"
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(InputError, match=message):
        load_dataset(str(tmp_path))


@pytest.mark.skipif(not DEBIAN_FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_fashion_mnist_by_name(monkeypatch):
    monkeypatch.setenv("CLLBENCH_DATA", str(DEBIAN_FASHION.parent))
    data = load_dataset("Fashion_MNIST")
    assert (data.features.shape, data.image_shape) == ((70_000, 784), (1, 28, 28))
    assert np.flatnonzero(data.is_test)[0] == 60_000
    assert np.bincount(data.labels[data.is_test]).tolist() == [1000] * 10
    assert data.features[:60_000].mean(dtype=np.float64) / 255 == pytest.approx(0.2860, abs=1e-4)


def test_cifar_batches_are_planes_of_colour(tmp_path):
    rows = np.random.default_rng(0).integers(0, 256, (6, 3073), dtype=np.uint8)
    rows[:, 0] = [0, 1, 2, 0, 1, 2]
    for row, name in zip(rows, [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"], strict=True):
        row.tofile(tmp_path / f"{name}.bin")
    data = load_dataset(str(tmp_path))
    np.testing.assert_array_equal(data.features, rows[:, 1:])
    assert (data.image_shape, data.is_test.sum(), data.labels.tolist()) == ((3, 32, 32), 1, [0, 1, 2] * 2)
    rows[0, :-1].tofile(tmp_path / "test_batch.bin")
    with pytest.raises(InputError, match=r"test_batch\.bin is truncated"):
        load_dataset(str(tmp_path))


def test_npz_with_a_split(tmp_path):
    np.savez(tmp_path / "a.npz", X_train=IMAGES[:4], y_train=LABELS[:4], X_test=IMAGES[4:], y_test=LABELS[4:])
    assert_is_the_sample(load_dataset(str(tmp_path / "a.npz")))


def test_a_spare_array_whose_name_holds_train_or_test_is_no_split(tmp_path):
    np.savez(tmp_path / "a.npz", x=IMAGES, y=LABELS, constraints=[1], test_score=[2])
    data = load_dataset(str(tmp_path / "a.npz"))
    assert len(data.labels) == len(LABELS) and data.is_test is None


@pytest.mark.parametrize("dtype", ["U", "S"])
def test_npz_with_channels_last_and_words(tmp_path, dtype):
    np.savez(tmp_path / "a.npz", x=COLOUR, y=np.array(["None", "NA"] * 3, dtype))
    data = load_dataset(str(tmp_path / "a.npz"))
    np.testing.assert_array_equal(data.features.reshape(6, 3, 4, 5)[:, 2], COLOUR[..., 2])
    assert (data.classes, data.image_shape, data.is_test) == (("NA", "None"), (3, 4, 5), None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES, "y": LABELS.astype(object)}, "pickles are never loaded"),
        ({"x": IMAGES}, "no array 'y'; it holds: x"),
        ({"x": IMAGES, "y": LABELS[:5]}, "6 rows need one label each"),
        ({"x": IMAGES, "y": np.eye(2)[LABELS % 2]}, "one label each"),
        ({"x": IMAGES.astype(str), "y": LABELS}, "features must be numbers"),
        ({"x": np.full((6, 2), np.inf), "y": LABELS}, "row 0 holds a value that is infinite"),
        ({"x": IMAGES, "y": [0, 1, np.nan, 0, 1, 0]}, "row 2 has no label"),
    ],
)
def test_a_wrong_npz_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_dataset(str(tmp_path / "a.npz"))


def test_a_damaged_npz_is_refused_or_unchanged(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, x=IMAGES, y=LABELS)
    whole, refused = path.read_bytes(), 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            np.testing.assert_array_equal(load_dataset(str(path)).features, IMAGES.reshape(6, 20))
        except InputError as error:
            assert "a.npz" in str(error)
            refused += 1
    assert refused > len(whole) / 2


def test_a_small_npz_cannot_claim_a_huge_array(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 1)}
    )
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.writestr("y.npy", header.getvalue())
    with pytest.raises(InputError, match="is truncated"):
        load_dataset(str(tmp_path / "a.npz"))


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.pkl", "never loaded"), ("a.xlsx", "not a readable workbook"), ("a-idx3-ubyte", "give the folder")],
)
def test_another_kind_of_file_says_what_to_do(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"\x80\x04")
    with pytest.raises(InputError, match=message):
        load_dataset(str(tmp_path / name))


def write_pictures(folder, pixels, classes):
    for index, (picture, name) in enumerate(zip(pixels, classes, strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / name / f"{index}.PNG")


def test_pictures_take_their_folders_names(tmp_path, capsys):
    write_pictures(tmp_path, COLOUR, ["None"] * 2 + ["train"] * 2 + ["猫"] * 2)
    (tmp_path / "None" / ".DS_Store").write_text("")
    (tmp_path / "None" / "notes.txt").write_text("")
    data = load_dataset(str(tmp_path))
    np.testing.assert_array_equal(data.features.reshape(6, 3, 4, 5), COLOUR.transpose(0, 3, 1, 2))
    assert (data.classes, data.labels.tolist()) == (("None", "train", "猫"), [0, 0, 1, 1, 2, 2])
    assert "left out 1 files" in capsys.readouterr().err


def test_grey_pictures_in_train_and_test_folders(tmp_path):
    write_pictures(tmp_path / "train", IMAGES[:4], "aabb")
    write_pictures(tmp_path / "test", IMAGES[4:].astype(np.uint16) * 257, "ab")
    data = load_dataset(str(tmp_path))
    np.testing.assert_array_equal(data.features, IMAGES.reshape(6, 20))
    assert data.is_test.tolist() == [False] * 4 + [True] * 2


def test_an_unreadable_or_odd_picture_is_named(tmp_path):
    write_pictures(tmp_path, COLOUR, "aaabbb")
    path = tmp_path / "b" / "4.PNG"
    for content in (path.read_bytes()[:70], b"", b"not a picture"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"cannot read the picture .*4\.PNG"):
            load_dataset(str(tmp_path))
    Image.new("RGB", (9, 9)).save(path)
    with pytest.raises(InputError, match=r"4\.PNG is 9 x 9 pixels, but .* is 5 x 4"):
        load_dataset(str(tmp_path))


def test_an_empty_folder_says_what_was_expected(tmp_path):
    with pytest.raises(InputError, match="holds no data set: expected IDX files"):
        load_dataset(str(tmp_path))


def test_a_registered_data_set_is_checked_like_any_other(monkeypatch):
    monkeypatch.setattr(catalogue, "_registered", {})
    cllbench.register_dataset("Mine")(lambda: (IMAGES, LABELS))
    cllbench.register_dataset("broken")(lambda: IMAGES)
    assert load_dataset("mine").classes == ("0", "7")
    with pytest.raises(InputError, match=r"must return \(features, labels\)"):
        load_dataset("broken")
    with pytest.raises(InputError, match="built-in"):
        cllbench.register_dataset("MNIST")


def test_no_flipped_bit_in_a_checkpoint_raises_or_restores_other_values(tmp_path):
    checkpoint, values = Checkpoint(tmp_path / "a.npz", ["cell"]), torch.arange(3.0)
    checkpoint.save({"weights": values})
    content = checkpoint.path.read_bytes()
    directory = content.index(b"PK\x01\x02")
    for place in [content.index(b"(3,)") + 1, *range(directory, len(content))]:
        damaged = bytearray(content)
        damaged[place] ^= 1 << place % 8
        checkpoint.path.write_bytes(damaged)
        assert saved_cells(checkpoint.path) in (None, ("cell",))
        state = {"weights": torch.zeros(3)}
        assert torch.equal(
            state["weights"] if checkpoint.restore(state) else state["weights"] + values, values
        )

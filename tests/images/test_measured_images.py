"""Images whose numbers are measurements keep their depth and their bands."""

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from helpers import TINY_IMAGES, as_flags, assert_as_embedded, crash_in_update, last_checkpoint, write_image
from hypothesis import given, settings
from hypothesis import strategies as st

import cpc
import encoders
from cpc.data.resident import Resident
from cpc.training.setup import set_up
from encoders import InputError
from encoders.io.image import as_bands, has_alpha, is_measured, model_pixels
from encoders.io.image_files import open_array, open_image
from encoders.spec import ImageSpec

RNG = np.random.default_rng(0)
LAYOUTS = {
    "samples": lambda x: (x, {"photometric": "minisblack", "planarconfig": "contig"}),
    "planes": lambda x: (x.transpose(2, 0, 1), {"photometric": "minisblack", "planarconfig": "separate"}),
    "pages": lambda x: (x.transpose(2, 0, 1), {"photometric": "minisblack", "metadata": {"axes": "CYX"}}),
    "as tifffile chooses": lambda x: (x, {}),
}


def write_tiff(path, values, layout="samples", **options):
    path.parent.mkdir(exist_ok=True, parents=True)
    data, own = LAYOUTS[layout](values) if values.shape[2] > 1 else (values[..., 0], {})
    tifffile.imwrite(path, data, **own | options)
    return path


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
@settings(max_examples=40)
@given(
    st.sampled_from(["int16", "uint16", "int32", "uint32", "float32", "float64"]),
    st.sampled_from([1, 2, 3, 4, 5, 13]),
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from([None, "lzw", "zlib"]),
)
def test_a_tiff_gives_the_numbers_that_were_written(tmp_path_factory, dtype, bands, layout, compression):
    values = (
        np.random.default_rng(bands).uniform(1, 3000, (20, 20, bands)) - 1000 * (dtype[0] != "u")
    ).astype(dtype)
    opened = open_image(
        write_tiff(tmp_path_factory.mktemp("tiff") / "a.tif", values, layout, compression=compression)
    )
    assert is_measured(opened) and not has_alpha(opened)
    spec = ImageSpec(band_ranges=(0.0, 1.0) * bands)
    np.testing.assert_array_equal(model_pixels(opened, 20, spec), values.astype(np.float32))


def test_a_png_of_16_bits_keeps_them(tmp_path):
    for shape in ((9, 9), (9, 9, 3)):
        (tmp_path / "a.png").write_bytes(
            imagecodecs.png_encode(values := RNG.integers(4096, size=shape, dtype="u2"))
        )
        opened = open_image(tmp_path / "a.png")
        assert is_measured(opened)
        np.testing.assert_array_equal(as_bands(opened).values.squeeze(), values)


def test_a_fourth_band_is_transparency_only_if_it_looks_like_it():
    values = RNG.integers(256, size=(9, 9, 4), dtype=np.uint8)
    assert is_measured(open_array(values))
    values[..., 3] = 255 * (values[..., 3] > 100)
    assert not is_measured(open_array(values))


def test_holes_take_the_mean_of_their_band(tmp_path):
    values = np.array([[1, 3], [np.nan, -9999]], np.float32)[..., None]
    path = write_tiff(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "-9999")])
    assert model_pixels(open_image(path), 2, ImageSpec(band_ranges=(0.0, 1.0))).ravel().tolist() == [
        1,
        3,
        2,
        2,
    ]


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """The class is in the last of five bands alone, as a step that 8 bits would round away."""
    folder = tmp_path_factory.mktemp("tiles")
    for number in range(40):
        values = RNG.normal([-900, 0, 20_000, 500, 30_000], [40, 300, 900, 5, 3], (16, 16, 5))
        values[..., 4] += 20 * (number % 2)
        write_tiff(folder / "ab"[number % 2] / f"{number}.tif", values.astype(np.int16))
    return folder


def test_a_model_keeps_its_scaling_through_every_command(tiles, tmp_path, cli):
    options, run = TINY_IMAGES | {"data": tiles, "checkpoint_every": 2, "image_jitter": 0.2}, tmp_path / "run"
    cpc.train(cpc.make_config(**options, out=tmp_path / "whole"))
    with crash_in_update(4):
        cpc.train(cpc.make_config(**options, out=run, cache="on"))
    cpc.train(cpc.make_config(**options, out=run, resume=True))
    torch.testing.assert_close(last_checkpoint(run), last_checkpoint(tmp_path / "whole"), atol=0, rtol=0)
    model, values = encoders.load(run), tifffile.imread(tiles / "a" / "0.tif")
    np.testing.assert_allclose(
        model.spec.image.band_ranges[:2], [-900 - 3.09 * 40, -900 + 3.09 * 40], atol=15
    )
    expected = model.embed(tiles / "a" / "0.tif")
    torch.testing.assert_close(
        model(torch.tensor(values).permute(2, 0, 1)[None].float()).context[0], expected
    )
    assert torch.equal(model.embed(values), expected)
    assert cli("embed", run, "--data", tiles, "--out", tmp_path / "features")[0] == 0
    assert_as_embedded(run, tmp_path / "features", 40, layer="latent")
    result = cpc.probe(run, data=tiles)
    assert result["controls"]["input"] == result["baselines"]["classic"] == 1
    with pytest.raises(InputError, match="3 bands, but the model takes 5"):
        model.embed(values[..., :3])
    with pytest.raises(InputError, match="it has 8 bits"):
        model.embed(values.astype(np.uint8))


@pytest.mark.slow
def test_such_a_model_is_audited_reported_tuned_and_exported(tiles, tmp_path, cli):
    cpc.train(cpc.make_config(**TINY_IMAGES, data=tiles, out=(run := tmp_path / "run")))
    for command in (
        ("audit", run),
        ("report", run, "--out", tmp_path / "report.html"),
        ("adapt", run, "--data", tiles, "--out", tmp_path / "tuned", "--fine-tune", "all"),
        ("export", run, "--out", tmp_path / "model.onnx"),
    ):
        status, out, error = cli(*command)
        assert status == 0, out + error


def test_a_device_cuts_the_batch_that_the_host_would(tiles):
    setup = set_up(cpc.make_config(**TINY_IMAGES, data=tiles))
    places = {name: torch.from_numpy(each) for name, each in setup.batch(3, cutter="device").places.items()}
    np.testing.assert_array_equal(
        Resident(setup.train.pieces(), torch.device("cpu")).cut(places), setup.batch(3).x
    )


def test_an_array_of_many_bands_is_measured_unless_it_holds_pictures(tmp_path):
    for values, bands in ((RNG.normal(size=(12, 6, 16, 16)), 6), (RNG.random((12, 16, 16, 3)), 0)):
        np.save(tmp_path / f"{bands}.npy", values)
        setup = set_up(cpc.make_config(**TINY_IMAGES, data=tmp_path / f"{bands}.npy"))
        assert len(setup.config.model.image.band_ranges) == 2 * bands


@pytest.mark.parametrize(
    ("values", "status", "message"),
    [
        (RNG.integers(-1000, 20, (16, 16, 1), np.int16), 2, "not the range of a picture"),
        (RNG.integers(0, 255, (16, 16, 13), np.uint8), 2, "it has 13 bands"),
        (
            RNG.integers(0, 4096, (16, 16, 1), np.uint16),
            0,
            "Warning: Images that use little of their 16 bits",
        ),
    ],
)
def test_a_model_of_pictures_says_what_it_cannot_take(image_run, tmp_path, cli, values, status, message):
    found = cli(
        "embed", image_run, "--data", write_tiff(tmp_path / "a.tif", values), "--out", tmp_path / "out"
    )
    assert found[0] == status and message in found[2]


@pytest.mark.parametrize("cache", ["on", "off"])
def test_blank_images_are_named(tmp_path, cli, cache):
    for number in range(6):
        write_image(tmp_path / "data" / f"{number}.png", np.full((16, 16, 3), 40 * number, np.uint8))
    flags = ("--data", tmp_path / "data", "--out", tmp_path / "run", "--cache", cache, *as_flags(TINY_IMAGES))
    status, _, error = cli("train", *flags)
    assert status == 0 and "Every image is blank" in error and "0.png" in error

import io
import struct
import zlib

import numpy as np
import pytest
import torch
from helpers import small_image_model, write_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from encoders import InputError
from encoders.io.image import as_colour, centre_square, fit_short_side
from encoders.io.image_files import open_image

RGB = np.random.default_rng(0).integers(256, size=(20, 28, 3), dtype=np.uint8)
GREY = RGB[..., :1].repeat(3, 2)
# How to turn the stored pixels upright, from the EXIF standard.
UPRIGHT = {
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, -1),
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: np.rot90,
}


@pytest.fixture(scope="module")
def model():
    return small_image_model().eval()


def read_image(path, least_side=None):
    return as_colour(open_image(path, least_side))


def plain_upright_rgb(path):
    with Image.open(path) as image:
        turn = UPRIGHT.get(image.getexif().get(0x0112), np.asarray)
        if image.mode == "I;16":
            values = np.asarray(image)
            grey = np.where(values == image.info.get("transparency"), 255, np.rint(values / 257))
            return turn(grey[..., None].repeat(3, 2).astype(np.uint8))
        colour, alpha = np.split(np.asarray(image.convert("RGBA")) / 255, [3], axis=2)
        return turn(np.rint(255 * (colour * alpha + 1 - alpha)).astype(np.uint8))


@pytest.mark.filterwarnings("ignore:Images that use little")
def test_every_real_file_gives_the_features_of_its_upright_rgb_equivalent(model, real_data):
    files = sorted(path for path in (real_data / "image-formats").glob("*/*") if path.suffix != ".txt")
    assert len(files) >= 34
    for path in files:
        expected = model.embed(plain_upright_rgb(path), layer="latent")
        torch.testing.assert_close(model.embed(path, layer="latent"), expected, msg=path.name)


def test_real_rotated_and_cmyk_files_look_like_their_originals(real_data):
    folder = real_data / "image-formats" / "formats"
    pairs = [("Landscape_6.jpg", "Landscape_1.jpg"), ("pil_sample_cmyk.jpg", "pil_sample_rgb.jpg")]
    for pair in [*pairs, *((f"hopper_orientation_{number}.jpg", "hopper.jpg") for number in UPRIGHT)]:
        ours, original = (fit_short_side(read_image(folder / name, 32), 32) / 255 for name in pair)
        assert np.corrcoef(ours.ravel(), original.ravel())[0, 1] > 0.9, pair


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_exif_rotation_is_applied_once(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert np.array_equal(read_image(write_image(tmp_path / name, RGB, exif=exif)), UPRIGHT[orientation](RGB))


def test_16_bits_are_scaled_alpha_shows_white_and_the_suffix_does_not_matter(tmp_path):
    assert np.array_equal(
        read_image(write_image(tmp_path / "deep.png", RGB[..., 0].astype(np.uint16) * 257)), GREY
    )
    assert np.array_equal(read_image(write_image(tmp_path / "n02105855_2933.JPEG", RGB, format="PNG")), RGB)
    alpha = np.where(np.arange(28) < 9, 0, 255).astype(np.uint8)[None, :, None].repeat(20, 0)
    cut_out = np.asarray(read_image(write_image(tmp_path / "cut.png", np.dstack([RGB, alpha]))))
    assert (cut_out[:, :9] == 255).all() and np.array_equal(cut_out[:, 9:], RGB[:, 9:])


def test_arrays_of_any_usual_form_give_the_files_features(model, tmp_path):
    expected = model.embed(write_image(tmp_path / "a.png", RGB))
    forms = [
        RGB,
        RGB / 255,
        RGB.astype(float),
        RGB.astype(int),
        RGB.astype(np.uint16) * 257,
        Image.fromarray(RGB),
    ]
    for form in [*forms, torch.tensor(RGB).permute(2, 0, 1) / 255]:
        assert torch.equal(model.embed(form), expected)
    assert torch.equal(model.embed(RGB[..., 0]), model.embed(GREY))


def test_embed_equals_the_forward_pass_and_pools_by_quarters(model):
    square = RGB[:16, :16]
    out = model(torch.tensor(square).permute(2, 0, 1)[None] / 255)
    torch.testing.assert_close(model.embed(square), out.context[0])
    z = model.embed(square, layer="latent")
    torch.testing.assert_close(model.embed(square, layer="latent", pool="mean"), out.latent[0].mean((0, 1)))
    quarters = [
        z[rows, cols].mean((0, 1)) for rows in (slice(4), slice(3, 7)) for cols in (slice(4), slice(3, 7))
    ]
    torch.testing.assert_close(model.embed(square, layer="latent", pool="2x2"), torch.cat(quarters))


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 70))
def test_any_image_fits(width, height, side):
    pixels = fit_short_side(Image.new("RGB", (width, height), (9, 8, 7)), side)
    assert min(pixels.shape[:2]) == side and max(pixels.shape[:2]) <= 2 * side
    assert (centre_square(pixels, side) == (9, 8, 7)).all()


def test_a_jpeg_is_decoded_at_reduced_size(tmp_path):
    path = write_image(tmp_path / "big.jpg", np.zeros((600, 800, 3), np.uint8))
    assert (read_image(path, 128).size, read_image(path).size) == ((200, 150), (800, 600))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(model, tmp_path, side):
    """The file holds one pixel, so decoding it would be another error."""
    Image.new("RGB", (1, 1)).save(stream := io.BytesIO(), "PNG")
    content = bytearray(stream.getvalue())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(InputError, match=r"huge\.png.*limit of 89,000,000"):
        model.embed(tmp_path / "huge.png")


def test_odd_exif_and_large_metadata_are_not_damage(tmp_path):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("XML:com.adobe.xmp", "x" * (1 << 22), zip=True)
    path = write_image(tmp_path / "a.png", RGB, pnginfo=notes, icc_profile=bytes(1 << 22))
    assert np.array_equal(read_image(path), RGB)
    # Orientation 6, and then a resolution that is text.
    tags = struct.pack("<HHHII", 2, 0x0112, 3, 1, 6) + struct.pack("<HHI4sI", 0x011A, 2, 4, b"abc", 0)
    for exif, turn in ((b"II*\0\x08\0\0\0" + tags, UPRIGHT[6]), (b"no EXIF at all", np.asarray)):
        path = write_image(tmp_path / "a.webp", RGB, exif=b"Exif\0\0" + exif, lossless=True)
        assert np.array_equal(read_image(path), turn(RGB))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp", "a.gif"])
def test_a_truncated_file_is_named(model, tmp_path, name):
    path = write_image(tmp_path / name, np.tile(RGB, (3, 3, 1)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=name):
        model.embed(path)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (RGB - 128.0, "run from"),
        (RGB * np.nan, "not all finite"),
        (RGB[None], "expected the shape"),
        (RGB.astype(str), "numbers"),
    ],
)
def test_bad_arrays_are_refused(model, array, message):
    with pytest.raises(InputError, match=message):
        model.embed(array)

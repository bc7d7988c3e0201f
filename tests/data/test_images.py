import os
import signal

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from mmcyclemlp import InputError
from mmcyclemlp.data import images
from mmcyclemlp.data.images import check_images, list_images, read_image
from mmcyclemlp.data.labels import Labels
from mmcyclemlp.results import fonts
from mmcyclemlp.results.drawing import draw


@pytest.fixture
def rgb():
    return cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (48, 32))


def save_turned(image, path, orientation=6):
    """Save so that a viewer which obeys EXIF shows ``image``."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.rotate({6: 90, 3: 180}[orientation], expand=True).save(path, exif=exif, quality=100, subsampling=0)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("plain.png", lambda image, path: image.save(path)),
        ("naïve 猫.PNG", lambda image, path: image.save(path)),
        ("alpha.png", lambda image, path: image.convert("RGBA").save(path)),
        ("cmyk.jpg", lambda image, path: image.convert("CMYK").save(path, quality=100)),
        ("really_a_png.jpg", lambda image, path: image.save(path, "PNG")),
        ("deep.png", lambda image, path: cv2.imwrite(path, np.asarray(image)[..., ::-1].astype(np.uint16) * 257)),
        ("deep.tif", lambda image, path: cv2.imwrite(path, np.asarray(image)[..., ::-1].astype(np.uint16) * 257)),
        ("turned.jpg", save_turned),
        ("turned.png", save_turned),
        ("turned.tif", lambda image, path: image.rotate(90, expand=True).save(path, tiffinfo={0x0112: 6})),
        ("upside_down.jpg", lambda image, path: save_turned(image, path, 3)),
    ],
)
def test_ordinary_files_read_as_the_clean_one(rgb, name, save):
    save(Image.fromarray(rgb), name)
    assert np.abs(read_image(name)[..., ::-1].astype(int) - rgb).max() <= (4 if name.endswith(".jpg") else 0)
    assert check_images([name], [(48, 32)], decode=False).upright


def test_grey_of_8_and_12_bits(rgb):
    grey = rgb[..., 0]
    Image.fromarray(grey).save("8.png")
    Image.fromarray(np.round(grey * (4095 / 255)).astype(np.uint16)).save("12.png")
    assert np.array_equal(read_image("8.png"), np.dstack([grey] * 3))
    assert np.array_equal(read_image("12.png", white_level=4095), np.dstack([grey] * 3))
    assert 2048 < check_images(["8.png", "12.png"], [None, None], decode=False).peak <= 4095


def test_label_sizes_tell_whether_exif_was_applied(rgb):
    for name in ("a.jpg", "b.jpg"):
        save_turned(Image.fromarray(rgb), name)
    assert not check_images(["a.jpg"], [(32, 48)], decode=False).upright
    assert read_image("a.jpg", upright=False).shape == (48, 32, 3)
    with pytest.raises(InputError, match=r"b\.jpg was labelled with its EXIF rotation applied, but a\.jpg without"):
        check_images(["a.jpg", "b.jpg"], [(32, 48), (48, 32)], decode=False)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp"])
def test_a_truncated_file_is_found_without_decoding_the_rest(suffix, tmp_path):
    path = tmp_path / f"cut.{suffix}"
    Image.effect_noise((200, 200), 50).convert("RGB").save(path)
    whole = path.read_bytes()
    path.write_bytes(whole + b"trailing bytes are harmless")
    check_images([str(path)], [None], decode=False)
    path.write_bytes(whole[: len(whole) // 2])
    for read in (lambda: check_images([str(path)], [None], decode=False), lambda: read_image(path)):
        with pytest.raises(InputError, match=f"cut.{suffix}: damaged"):
            read()


def test_damage_in_the_middle_needs_the_full_check(tmp_path):
    Image.effect_noise((200, 200), 50).save("hole.png")
    content = (tmp_path / "hole.png").read_bytes()
    (tmp_path / "hole.png").write_bytes(content[:200] + b"\xff" * 3000 + content[3200:])
    check_images(["hole.png"], [None], decode=False)
    with pytest.raises(InputError, match=r"hole\.png: damaged"):
        check_images(["hole.png"], [None], decode=True)


def test_the_pixel_limit():
    Image.new("1", (9000, 9000)).save("huge.png")
    with pytest.raises(InputError, match=r"huge\.png: more than the limit of 80 megapixels"):
        read_image("huge.png")


def test_faults_are_collected_from_all_processes(rgb, monkeypatch):
    monkeypatch.setattr(images, "_FILES_PER_PROCESS", 1)
    Image.fromarray(rgb).save("good.png")
    with pytest.raises(InputError, match=r"(?s)2 of 4 files.*gone\.png: no such file.*lost\.png"):
        check_images(["good.png", "gone.png", "good.png", "lost.png"], [None] * 4, decode=False)


def test_listing_skips_litter(tmp_path):
    for name in ("a.JPG", "sub/b.png", "._a.JPG", ".cache/c.png", "__MACOSX/d.png", "Thumbs.db"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_images(tmp_path) == [str(tmp_path / "a.JPG"), str(tmp_path / "sub/b.png")]


def die(path):
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_worker_ends_the_check(monkeypatch):
    monkeypatch.setattr(images, "cores", lambda: 2)
    with pytest.raises(InputError, match="was killed"):
        images.read_all(die, ["a.png"] * 200)


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (np.ones((8, 8, 4), np.uint16), {"photometric": "minisblack", "planarconfig": "contig"}, "4 bands"),
        (np.ones((8, 8, 4), np.uint8), {"photometric": "rgb", "extrasamples": ["unspecified"]}, "4 bands"),
        (np.ones((5, 8, 8), np.uint8), {"photometric": "minisblack"}, "5 pages"),
        (np.ones((8, 8), np.float32), {}, "samples are float32"),
        (np.ones((8, 8, 3), np.float32), {"photometric": "rgb"}, "samples are float32"),
        (np.ones((8, 8), np.int16), {}, "samples are int16"),
    ],
)
def test_a_tiff_that_is_no_plain_picture_is_refused_with_its_cause(pixels, options, cause):
    tifffile.imwrite("odd.tif", pixels, **options)
    for read in (read_image, lambda path: check_images([path], [None], decode=False)):
        with pytest.raises(InputError, match=rf"odd\.tif: it.* {cause}"):
            read("odd.tif")


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("kind", ["planar", "tiled", "big-endian", "alpha", "with a preview"])
def test_tiffs_as_scientific_programs_save_them(kind, bits, rgb):
    pixels = rgb if bits == 8 else rgb.astype(np.uint16) * 257
    options = {"planar": {"planarconfig": "separate"}, "tiled": {"tile": (16, 16), "compression": "zlib"}}.get(kind, {})
    stored = {
        "planar": pixels.transpose(2, 0, 1),
        "alpha": np.dstack([pixels, np.full_like(pixels[..., 0], 2**bits - 1)]),
    }
    with tifffile.TiffWriter("a.tif", byteorder=">" if kind == "big-endian" else "<") as file:
        file.write(stored.get(kind, pixels), photometric="rgb", **options)
        if kind == "with a preview":
            file.write(pixels[::4, ::4], photometric="rgb", subfiletype=1)
    assert np.array_equal(read_image("a.tif")[..., ::-1], rgb)


def test_folders_take_avif_and_gif_and_name_other_pictures(rgb, tmp_path, monkeypatch):
    lines = []
    monkeypatch.setattr(images, "log", lines.append)
    for name in ("a.jpg", "b.avif", "c.gif"):
        Image.fromarray(rgb).save(name, quality=100)
    (tmp_path / "d.HEIC").touch()
    assert [abs(read_image(path)[..., ::-1] - rgb.astype(int)).mean() < 8 for path in list_images(".")] == [True] * 3
    assert lines == ["Skipped 1 pictures of a kind that we cannot read: ./d.HEIC"]
    Image.fromarray(rgb).save("film.gif", save_all=True, append_images=[Image.fromarray(rgb[::-1])])
    with pytest.raises(InputError, match="2 frames"):
        read_image("film.gif")


def test_a_class_name_is_drawn_in_a_font_that_has_it_or_as_its_number(monkeypatch):
    def drawn(name, installed):
        monkeypatch.setattr(fonts, "_installed", lambda: installed)
        fonts.font_for.cache_clear()
        return np.array(draw(np.zeros((320, 320, 3), np.uint8), Labels(["a", name], np.array([1]))))

    other_font = [fonts.DEFAULT_FONT.replace("DejaVuSans", "STIXGeneral")]
    first, second = "\u24b6", "\u24b7"  # Circled letters, which the default font lacks.
    assert np.array_equal(drawn(first, []), drawn("#1", []))
    assert len({drawn(name, other_font).tobytes() for name in (first, second, "#1")}) == 3

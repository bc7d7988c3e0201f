import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from mmcyclemlp import InputError

from .common import attach, known, loaded


@pytest.fixture
def root(shapes):
    return Path(shutil.copytree(shapes["cls"], "cls")).absolute()


def named_samples(config, loader):
    dataset = loaded(config, loader)
    infos = map(dataset.get_data_info, range(len(dataset)))
    return {info["img_path"]: dataset.metainfo["classes"][info["gt_label"]] for info in infos}


def test_classes_match_by_name_when_a_split_lacks_one(root):
    shutil.rmtree(root / "val/circle")
    (root / "train/.ipynb_checkpoints").mkdir()
    (root / "train/square/.DS_Store").touch()
    config, _ = attach("cyclemlp_b1", root)
    assert config.model.head.num_classes == config.data_preprocessor.num_classes == 3
    assert config.val_evaluator.topk == (1,)
    for loader in ("train", "val"):
        samples = named_samples(config, loader)
        assert samples == {str(path): path.parent.name for path in root.glob(f"{loader}/*/*.jpg")}


def test_unsplit_folders_are_held_out_from(root):
    config, data = attach("cyclemlp_b1", root / "train")
    train, val = named_samples(config, "train"), named_samples(config, "val")
    assert (len(train), len(val), len(train | val)) == (43, 5, 48)
    assert named_samples(attach("cyclemlp_b1", root / "train", known=known(data))[0], "test") == val


def test_a_test_never_scores_the_training_images_of_a_pool_that_has_changed(root):
    config, data = attach("cyclemlp_b1", root / "train")
    train, val = named_samples(config, "train"), named_samples(config, "val")
    Path(min(train)).rename(root / "train/circle/new.jpg")
    tested = named_samples(attach("cyclemlp_b1", root / "train", known=known(data))[0], "test")
    assert tested == val
    with pytest.raises(InputError, match=r"none of the 5 images that the checkpoint held out.*--val-dir"):
        attach("cyclemlp_b1", root / "val", known=known(data))
    assert attach("cyclemlp_b1", root, known=known(data), val_dir="train")[1].splits["val"].size == 48


def test_an_empty_class_file_is_refused(root):
    Path("classes.txt").touch()
    with pytest.raises(InputError, match="names no class"):
        attach("cyclemlp_b1", root, classes=["classes.txt"])


def test_a_flag_of_another_task_is_refused(root):
    with pytest.raises(InputError, match="--ignore-index does not apply"):
        attach("cyclemlp_b1", root, ignore_index=["0"])


def test_a_flag_that_names_no_place_applies_to_the_configs_own_data(root):
    shutil.copytree(root, "data/imagenet")
    names = ["triangle", "square", "circle"]
    assert attach("cyclemlp_b1", None, classes=names)[1].metainfo["classes"] == names


def test_twelve_bit_images_are_scaled_to_their_own_range(root):
    expected = loaded(attach("cyclemlp_b1", root)[0], "val")[0]["img"]
    for path in list(root.glob("*/*/*.jpg")):
        cv2.imwrite(str(path.with_suffix(".png")), np.round(cv2.imread(str(path)) * (4095 / 255)).astype(np.uint16))
        path.unlink()
    assert np.array_equal(loaded(attach("cyclemlp_b1", root)[0], "val")[0]["img"], expected)


def test_an_unknown_class(root):
    (root / "val/circle").rename(root / "val/circles")
    with pytest.raises(InputError, match="unknown class 'circles'"):
        attach("cyclemlp_b1", root)


def test_a_checkpoint_without_names_is_not_scored_on_other_classes(root):
    with pytest.raises(InputError, match=r"has 3 classes .* config has 1000"):
        attach("cyclemlp_b1", root, known={})


def test_files_left_out_are_reported(root, monkeypatch):
    lines = []
    monkeypatch.setattr("mmcyclemlp.data.classification.print_log", lambda line, _: lines.append(line))
    (root / "train/loose.jpg").touch()
    (root / "train/circle/phone.heic").touch()
    assert attach("cyclemlp_b1", root)[1].splits["train"].size == 48
    assert lines == [
        f"{root}/train: left out 2 files that are not images in a class folder: circle/phone.heic, loose.jpg"
    ]


def test_a_link_that_leads_in_a_circle_is_named_and_other_links_are_followed(root):
    (root / "train/circle").rename("circles")
    (root / "train/circle").symlink_to(Path("circles").absolute())
    assert attach("cyclemlp_b1", root)[1].splits["train"].size == 48
    (root / "train/square/all").symlink_to("..")
    with pytest.raises(InputError, match="square/all: this link leads back"):
        attach("cyclemlp_b1", root)

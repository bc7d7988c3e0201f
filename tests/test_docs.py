import re
import shlex
from pathlib import Path

import pytest

from mmcyclemlp import apis, config_path
from mmcyclemlp.cli import COMMANDS, build_parser, main

from .helpers import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("configs/*/README.md")]
SCRIPTS = {"tools/dist_train.sh": "train", "tools/dist_test.sh": "test"}


def blocks(language, before=""):
    pattern = re.compile(f"{before}```{language}\n(.*?)```", re.DOTALL)
    return [block for page in PAGES for block in pattern.findall(page.read_text())]


def commands(block):
    for words in (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()):
        if words[:1] == ["mmcyclemlp"]:
            yield words[1:]
        elif words and words[0] in SCRIPTS:
            count = next(i for i, word in enumerate(words) if word.isdigit())
            yield [SCRIPTS[words[0]], *words[1:count], "--nproc", *words[count:]]


def test_the_quick_examples_run(monkeypatch):
    monkeypatch.setattr("mmcyclemlp.training.demo._TRAINING_IMAGES", 16)
    monkeypatch.setattr("mmcyclemlp.training.demo._HELD_OUT_IMAGES", 4)
    assert main(["demo"]) == 0
    quick = [command for block in blocks("bash", "<!-- quick -->\n") for command in commands(block)]
    assert [main(command) for command in quick] == [0, 0, 0]
    for block in blocks("python", "<!-- quick -->\n"):
        exec(block, {})


def test_every_command_parses_and_names_a_real_config():
    for command in (command for block in blocks("bash") for command in commands(block)):
        if config := getattr(build_parser().parse_args(command), "config", None):
            assert apis.load_config(config) if "::" in config else config_path(config)
    assert all(f"`{name}" in (ROOT / "docs/reference.md").read_text() for name in COMMANDS)


def test_the_example_configs_load():
    examples = [block for block in blocks("python") if block.startswith("_base_")]
    assert examples
    for example in examples:
        Path("example.py").write_text(example)
        assert apis.load_config("example.py").model.backbone.type == "mmcyclemlp.CycleMLP"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

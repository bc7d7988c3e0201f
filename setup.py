"""Adds the start-up file that lets mmdet import without mmcv's compiled ops. The rest is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithStartupFile(build_py):
    def run(self) -> None:
        super().run()
        # An editable install ships nothing from build_lib, only what is put straight into the wheel.
        root = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.copy_file("mmcyclemlp/compat/mmcyclemlp.pth", str(Path(root, "mmcyclemlp.pth")))


setup(cmdclass={"build_py": BuildWithStartupFile})

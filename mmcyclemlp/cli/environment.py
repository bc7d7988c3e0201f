"""Find out what is installed and what is wrong with it. Needs only the standard library."""

import importlib
import importlib.metadata
from collections.abc import Iterator
from typing import NamedTuple

OPENCV_REMEDY = (
    "OpenCV's desktop build needs libGL, which servers lack. Put the headless build on top: "
    "pip install --force-reinstall --no-deps opencv-python-headless==4.11.0.86"
)
# The distributions that provide each import name, the maintained one first.
_PROVIDERS = {
    "torch": ["torch"],
    "torchvision": ["torchvision"],
    "cv2": ["opencv-python-headless", "opencv-python"],
    "mmengine": ["onedl-mmengine", "mmengine", "mmengine-lite"],
    "mmcv": ["onedl-mmcv", "mmcv", "mmcv-lite", "mmcv-full"],
    "mmdet": ["onedl-mmdetection", "mmdet"],
    "mmseg": ["onedl-mmsegmentation", "mmsegmentation"],
    "mmpretrain": ["onedl-mmpretrain", "mmpretrain"],
    "hotcoco": ["hotcoco"],
}
_OPENMMLAB = ("mmengine", "mmcv", "mmdet", "mmseg", "mmpretrain")


class Finding(NamedTuple):
    """One line of the report. A ``remedy`` marks a fault."""

    subject: str
    state: str
    remedy: str | None = None


def _installed(names: list[str]) -> dict[str, str]:
    versions = {}
    for name in names:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions


def _import_failure(module: str) -> str | None:
    try:
        importlib.import_module(module)
    except Exception as error:  # Broken packages raise anything at import, version checks included.
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return None


def _remedy(module: str, failure: str) -> str:
    if "libGL" in failure or module == "cv2":
        return OPENCV_REMEDY
    if "pkg_resources" in failure:
        return "The original OpenMMLab releases need: pip install 'setuptools<81'"
    if "incompatible" in failure:
        return "Use the onedl-* packages, or mmcv-lite==2.1.0 with the original mmdet, mmseg and mmpretrain"
    return f"Mend any fault above first; then: pip install --force-reinstall {_PROVIDERS[module][0]}"


def package_findings() -> Iterator[Finding]:
    for module, names in _PROVIDERS.items():
        versions = _installed(names)
        state = ", ".join(f"{name} {version}" for name, version in versions.items()) or "not installed"
        if len(versions) > 1 and module in _OPENMMLAB:
            remedy = f"pip uninstall -y {' '.join(versions)} && pip install {names[0]}"
            yield Finding(module, f"{state}: these write over each other's files", remedy)
        elif failure := _import_failure(f"{module}.models" if module in _OPENMMLAB[2:] else module):
            yield Finding(module, f"{state}; import fails with {failure}", _remedy(module, failure))
        else:
            yield Finding(module, state)


def mmcv_ops_finding() -> Finding:
    from ..compat.finder import mmcv_has_own_ops

    if failure := _import_failure("mmcv._ext"):
        remedy = (
            "Mend any fault above first. If mmcv was compiled for another torch: pip install --force-reinstall "
            "--no-deps onedl-mmcv"
        )
        return Finding("mmcv ops", f"cannot load: {failure}", remedy)
    provided = "those that mmdet and mmseg use, from torchvision and PyTorch"
    return Finding("mmcv ops", "mmcv's own, compiled" if mmcv_has_own_ops() else provided)


_TRITON_REMEDY = "The kernels need Triton, a C compiler and Python.h: pip install triton; apt install gcc python3-dev"


def kernel_findings() -> Iterator[Finding]:
    if _import_failure("torch"):
        return
    import torch

    from ..compat.devices import unusable_gpus
    from ..ops import route
    from ..ops.diagnostics import TOLERANCE, largest_error

    if problem := unusable_gpus():
        yield Finding("GPUs", *problem)
    for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
        subject = f"Blocks on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}"
        chosen = route(torch.empty(1, device=device))
        name, reason = chosen.name, chosen.reason
        if chosen.is_as_written:
            advice = "It works, but slowly. " + (
                "Run `mmcyclemlp build` once that is mended." if device == "cpu" else _TRITON_REMEDY
            )
            yield Finding(subject, f"the modules as written, in plain PyTorch: {reason}", advice)
            continue
        error = largest_error(device)
        remedy = (
            None
            if error < TOLERANCE
            else "The kernels are wrong here. Set MMCYCLEMLP_BACKEND=reference, and report this."
        )
        yield Finding(subject, f"{name} kernels, {reason}; they differ from the reference by {error:.0e}", remedy)

"""An ONNX graph on the CPU, in ONNX Runtime or OpenVINO."""

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..system import cores

DEFAULT_RUNTIME = "onnxruntime"


class Session(NamedTuple):
    """``run`` takes the images and gives the outputs by name. They may be overwritten by its next call."""

    run: Callable[[np.ndarray], dict[str, np.ndarray]]
    metadata: Mapping[str, str]


def _threads() -> int:
    if "torch" in sys.modules:
        return sys.modules["torch"].get_num_threads()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdigit() and int(asked) else cores()


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"This needs another package ({error}): pip install {name}") from error


def import_openvino() -> Any:
    """Without its model converter, which reports each import to its makers. We read ONNX files without it."""
    converter = "openvino.tools.ovc"
    if converter in sys.modules:
        return _imported("openvino")
    sys.modules[converter] = None  # type: ignore[assignment]  # OpenVINO takes the ImportError in its stride.
    try:
        return _imported("openvino")
    finally:
        del sys.modules[converter]


def _in_onnxruntime(source: str | bytes, threads: int, in_bfloat16: bool) -> Session:
    if in_bfloat16:
        raise InputError("--amp: ONNX Runtime has no bfloat16 on the CPU. Give --runtime openvino, or export --int8.")
    onnxruntime = _imported("onnxruntime")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Leave the cores to others between runs.
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Session(
        lambda images: dict(zip(names, session.run(None, {"images": images}), strict=True)),
        session.get_modelmeta().custom_metadata_map,
    )


def _in_openvino(source: str | bytes, threads: int, in_bfloat16: bool, shape: Any = None) -> Session:
    core = import_openvino().Core()
    model = core.read_model(source)
    if shape is not None:
        model.reshape(list(shape))
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if not in_bfloat16:  # Its own default is the lowest precision that the processor is fast in.
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", settings).create_infer_request()

    def run(images: np.ndarray) -> dict[str, np.ndarray]:
        results = request.infer([images], share_inputs=True, share_outputs=True)
        return {name: values for port, values in results.items() for name in port.get_names()}

    texts = model.get_rt_info(["framework"]).astype(dict) if model.has_rt_info(["framework"]) else {}
    return Session(run, {key: text.value for key, text in texts.items()})


RUNTIMES: dict[str, Callable[..., Session]] = {DEFAULT_RUNTIME: _in_onnxruntime, "openvino": _in_openvino}


def installed_runtimes() -> list[str]:
    return [name for name in RUNTIMES if importlib.util.find_spec(name)]


def open_session(
    source: str | bytes,
    runtime: str = DEFAULT_RUNTIME,
    threads: int | None = None,
    in_bfloat16: bool = False,
    **own: Any,
) -> Session:
    """``source`` is a file's path or its bytes. OpenVINO also takes the ``shape`` that all inputs will have."""
    if runtime not in RUNTIMES:
        raise InputError(f"Unknown runtime {runtime!r}: choose from {', '.join(RUNTIMES)}")
    if isinstance(source, str) and not os.path.isfile(source):
        raise InputError(f"{source}: no such file")
    try:
        return RUNTIMES[runtime](source, threads or _threads(), in_bfloat16, **own)
    except InputError:
        raise
    except Exception as error:  # Each runtime has errors of its own.
        name = source if isinstance(source, str) else "The exported graph"
        raise InputError(f"{name}: {runtime} cannot load it ({' '.join(str(error).split())[-300:]})") from error

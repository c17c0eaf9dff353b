"""ONNXRuntime sessions, opened one way everywhere."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime as ort

from litedet.core.errors import LitedetError, blame
from litedet.core.files import require_file

CPU_PROVIDER = "CPUExecutionProvider"
_FATAL_ONLY = 4  # errors still arrive as exceptions


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def find_provider(name: str) -> str:
    """ONNXRuntime's own name for a provider given as `cpu`, `cuda` and so on. An absent one is an error."""
    available = ort.get_available_providers()
    for provider in available:
        if name.lower() in (provider.lower(), provider.lower().removesuffix("executionprovider")):
            return str(provider)
    raise LitedetError(f"provider {name} is not in this ONNXRuntime, which has {', '.join(available)}")


def open_session(
    model: Path | bytes,
    threads: int | None = None,
    provider: str = CPU_PROVIDER,
    provider_options: Mapping[str, object] | None = None,
    constants: Mapping[str, np.ndarray] | None = None,
    options: ort.SessionOptions | None = None,
) -> ort.InferenceSession:
    """A session on exactly this provider. `constants` replace the graph's initializers of the same names."""
    source = model if isinstance(model, Path) else "the graph"
    if isinstance(model, Path):
        require_file(model)
    if threads is not None and threads < 1:
        raise LitedetError(f"the number of threads must be at least 1, not {threads}")
    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        ort.disable_telemetry_events()  # for programs that imported ONNXRuntime before litedet
    provider = find_provider(provider)
    options = options or ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # Left to itself, ONNXRuntime takes one thread a physical core, even those that this process may not use.
    options.intra_op_num_threads = threads or (usable_cores() if usable_cores() != os.cpu_count() else 0)
    # Idle threads would spin between frames and take the cores from decoding.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    values = {name: ort.OrtValue.ortvalue_from_numpy(value) for name, value in (constants or {}).items()}
    for name, value in values.items():
        options.add_initializer(name, value)
    providers = {CPU_PROVIDER: {}} if provider == CPU_PROVIDER else {provider: provider_options or {}, CPU_PROVIDER: {}}
    with blame(source, "ONNXRuntime cannot load it", Exception):
        session = ort.InferenceSession(model, options, list(providers), list(providers.values()), enable_fallback=False)
    if session.get_providers()[0] != provider:
        raise LitedetError(f"{source}: provider {provider} did not start")
    session.borrowed_values = values  # ONNXRuntime does not copy them
    return session

"""The folder that TI's compiler, benchmark and camera apps read. Every path inside it is relative."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import yaml

from litedet.core.classes import COCO_CLASSES
from litedet.core.errors import LitedetError
from litedet.core.files import refuse_overwrite, write_bytes, write_json, write_text
from litedet.core.manifest import PAD_VALUE, Manifest
from litedet.core.targets import Target
from litedet.runtime.images import read_image, write_image
from litedet.runtime.preprocess import fit_frame
from litedet.runtime.tidl import ARTIFACTS_FOLDER, JOB_FILE, MODEL_FOLDER
from litedet.tidl.prototxt import meta_arch_type, top_k
from litedet.tidl.view import GraphView

MAX_CALIBRATION_FRAMES = 20  # TI's default
_CALIBRATION_ITERATIONS = 20
_PROTOTXT_OPTION = "object_detection:meta_layers_names_list"
_COCO_IDS = tuple(index for index in range(1, 91) if index not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83))


def write_bundle(
    folder: Path,
    model: Path,
    prototxt: Path,
    manifest: Manifest,
    target: Target,
    calibration: Sequence[Path],
    sixteen_bit: Sequence[str] | None = None,
    learned_ranges: bool = False,
) -> None:
    """Fill `folder` for one SoC. Without `sixteen_bit`, the first and the prediction convolutions get 16 bits.

    `learned_ranges` says that Clip nodes carry the ranges that training found, which calibration must leave alone.
    """
    graph = GraphView(model)
    wide = list(usual_sixteen_bit(graph, manifest) if sixteen_bit is None else sixteen_bit)
    for name in (*wide, *(head.name for head in manifest.heads)):
        if name not in graph.producers or "," in name:
            cause = "a comma in its name" if name in graph.producers else "no node that writes it"
            raise LitedetError(f"{model}: the tensor {name!r} cannot go in the compile options: it has {cause}")
    models = folder / MODEL_FOLDER
    refuse_overwrite([models / model.name, models / prototxt.name], [model, prototxt])
    frames = _write_frames(folder, calibration, manifest)
    for source in (model, prototxt):
        write_bytes(models / source.name, source.read_bytes())
    options = _compile_options(manifest, target, wide, len(frames), learned_ranges)
    inner_model, inner_prototxt = f"{MODEL_FOLDER}/{model.name}", f"{MODEL_FOLDER}/{prototxt.name}"
    job = {
        "soc": target.name,
        "model": inner_model,
        "input": {"size": manifest.input_size, "pad": PAD_VALUE, "resize": manifest.preprocess.resize}
        | {"color": manifest.preprocess.color, "mean": manifest.preprocess.mean, "scale": manifest.preprocess.scale},
        "calibration": frames,
        "options": options | {_PROTOTXT_OPTION: inner_prototxt},
    }
    write_json(folder / JOB_FILE, job)
    benchmark = _benchmark_config(graph, manifest, model.name, options | {_PROTOTXT_OPTION: prototxt.name})
    _write_yaml(models / f"{model.stem}_config.yaml", benchmark)
    _write_yaml(folder / "param.yaml", _app_config(graph, manifest, inner_model))
    _write_yaml(folder / "dataset.yaml", _dataset(manifest))


def usual_sixteen_bit(graph: GraphView, manifest: Manifest) -> list[str]:
    """TI's recipe: the outputs of the first convolution and of those that predict."""
    first = [node for node in graph.nodes if node.op_type == "Conv"][:1]
    last = [node for head in manifest.heads for node in graph.head_sources(head.name)]
    return list(dict.fromkeys(node.output[0] for node in (*first, *last)))


def _write_frames(folder: Path, images: Sequence[Path], manifest: Manifest) -> list[str]:
    """Frames from all over the set, already fitted to the input and stored without loss."""
    count = min(len(images), MAX_CALIBRATION_FRAMES)
    names = [f"calibration/{index:02}.png" for index in range(count)]
    refuse_overwrite([folder / name for name in names], images)
    for index, name in enumerate(names):
        image = read_image(images[index * len(images) // count])
        write_image(folder / name, fit_frame(image, manifest.input_size, manifest.preprocess)[0])
    return names


def _compile_options(
    manifest: Manifest, target: Target, sixteen_bit: list[str], frames: int, learned_ranges: bool
) -> dict[str, Any]:
    return {
        "tensor_bits": 8,
        "accuracy_level": 0 if learned_ranges else 1,
        "debug_level": 0,
        "object_detection:meta_arch_type": meta_arch_type(manifest),
        "advanced_options:quantization_scale_type": 4 if target.per_channel else 0,
        "advanced_options:calibration_frames": frames or MAX_CALIBRATION_FRAMES,
        "advanced_options:calibration_iterations": 1 if learned_ranges else _CALIBRATION_ITERATIONS,
        "advanced_options:output_feature_16bit_names_list": ", ".join(sixteen_bit),
        "advanced_options:params_16bit_names_list": "",
        "advanced_options:add_data_convert_ops": 3,
    }


def _category_ids(manifest: Manifest) -> Sequence[int]:
    return _COCO_IDS if manifest.classes == COCO_CLASSES else range(1, len(manifest.classes) + 1)


def _dataset(manifest: Manifest) -> dict[str, Any]:
    pairs = zip(_category_ids(manifest), manifest.classes, strict=True)
    return {"info": {"description": manifest.model}, "categories": [{"id": id_, "name": name} for id_, name in pairs]}


def _shared_config(graph: GraphView, manifest: Manifest, model_path: str) -> dict[str, Any]:
    preprocess = manifest.preprocess
    letterbox = preprocess.resize == "letterbox"
    return {
        "task_type": "detection",
        "preprocess": {
            "resize": list(manifest.input_size),
            "crop": list(manifest.input_size),
            "data_layout": "NCHW",
            "reverse_channels": preprocess.color == "bgr",
            "backend": "cv2",
            "interpolation": None,
            "resize_with_pad": [True, "corner"] if letterbox else False,
            "pad_color": [PAD_VALUE] * 3,
        },
        "session": {
            "session_name": "onnxrt",
            "model_path": model_path,
            "model_id": f"od-{manifest.model}",
            "input_optimization": False,
            "input_data_layout": "NCHW",
            "input_mean": list(preprocess.mean),
            "input_scale": list(preprocess.scale),
            "input_details": None,
            "output_details": None,
            "num_inputs": 1,
        },
        "postprocess": {
            "reshape_list": [[-1, 5], [-1, 1]] if len(graph.outputs) == 2 else [[-1, 6]],
            "formatter": {"name": "DetectionBoxSL2BoxLS", "src_indices": [5, 4], "dst_indices": [4, 5]},
            "resize_with_pad": letterbox,
            "normalized_detections": False,
            **dict.fromkeys(("shuffle_indices", "squeeze_axis", "ignore_index")),
            **dict.fromkeys(("logits_bbox_to_bbox_ls", "keypoint", "object6dpose"), False),
        },
        "metric": {"label_offset_pred": {-1: -1} | dict(enumerate(_category_ids(manifest)))},  # -1: an unused row
    }


def _benchmark_config(graph: GraphView, manifest: Manifest, model: str, options: dict[str, Any]) -> dict[str, Any]:
    config = _shared_config(graph, manifest, model)
    thresholds = manifest.thresholds
    # Left out, edgeai-benchmark would put its own two values over the prototxt's.
    config["session"]["runtime_options"] = options | {
        "object_detection:confidence_threshold": thresholds.conf,
        "object_detection:top_k": top_k(thresholds),
    }
    dataset = dict.fromkeys(("dataset_category", "calibration_dataset", "input_dataset"), "coco")
    info = {"metric_reference": {"accuracy_ap[.5:.95]%": None}, "model_shortlist": 10, "compact_name": manifest.model}
    return config | dataset | {"model_info": info}


def _app_config(graph: GraphView, manifest: Manifest, model: str) -> dict[str, Any]:
    config = _shared_config(graph, manifest, model)
    config["session"] |= {
        "artifacts_folder": ARTIFACTS_FOLDER,
        "model_folder": MODEL_FOLDER,
        "input_details": [_details(graph, value, manifest) for value in graph.inputs],
        "output_details": [_details(graph, value, manifest) for value in graph.outputs],
    }
    config["postprocess"]["detection_threshold"] = manifest.thresholds.conf
    return config


def _details(graph: GraphView, value: onnx.ValueInfoProto, manifest: Manifest) -> dict[str, Any]:
    kind = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()
    shape = [side or manifest.thresholds.keep for side in graph.stored_shapes[value.name]]  # the device pads its rows
    return {"name": value.name, "shape": shape, "type": f"tensor({kind})"}


def _write_yaml(path: Path, content: dict[str, Any]) -> None:
    write_text(path, yaml.safe_dump(content, sort_keys=False))

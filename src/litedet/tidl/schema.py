"""The YOLO part of TI's meta-architecture schema, built at run time so that no generated code can go stale."""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from litedet.core.errors import blame, first_line
from litedet.core.files import read_text

MAX_PROTOTXT_BYTES = 2**20
CODE_TYPES = (
    "CORNER", "CENTER_SIZE", "CORNER_SIZE", "CENTER_SIZE_EXP", "CENTER_SIZE_YXHW", "CODE_TYPE_YOLO_V5",
    "CODE_TYPE_YOLO_X", "CODE_TYPE_3DOD", "CODE_TYPE_DIST2BBOX",
)  # fmt: skip
YOLO_CODE_TYPES = ("CODE_TYPE_YOLO_X", "CODE_TYPE_YOLO_V5", "CENTER_SIZE_EXP")

# Field name: number and type; a list means repeated. Nothing is required, so that the checker can name what is missing.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "TIDLMetaArch": {"name": (1, "string"), "tidl_yolo": (6, ["TidlYoloOd"])},
    "TidlYoloOd": {
        "yolo_param": (1, ["TIDLYoloParams"]),
        "detection_output_param": (2, "TIDLOdPostProc"),
        "name": (3, "string"),
        "in_width": (4, "uint32"),
        "in_height": (5, "uint32"),
        "output": (6, ["string"]),
        "framework": (7, "string"),
    },
    "TIDLYoloParams": {"input": (1, "string"), "anchor_width": (2, ["float"]), "anchor_height": (3, ["float"])},
    "TIDLOdPostProc": {
        "num_classes": (1, "uint32"),
        "share_location": (2, "bool"),
        "background_label_id": (3, "int32"),
        "nms_param": (4, "TIDLNmsParam"),
        "code_type": (6, "TIDLBoxCodeType"),
        "keep_top_k": (7, "int32"),
        "variance_encoded_in_target": (8, "bool"),
        "confidence_threshold": (9, "float"),
        "visualize": (10, "bool"),
        "visualize_threshold": (11, "float"),
        "save_file": (12, "string"),
        "num_keypoint": (13, "uint32"),
        "keypoint_confidence": (14, "bool"),
        "sub_code_type": (15, "uint32"),
    },
    "TIDLNmsParam": {
        "nms_threshold": (1, "float"),
        "top_k": (2, "int32"),
        "top_k_all_class": (3, "int32"),
        "eta": (4, "float"),
    },
}
_DEFAULTS = {"share_location": "true", "keep_top_k": "-1", "nms_threshold": "0.3", "top_k_all_class": "-1", "eta": "1"}


def _build_root_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="tidl_meta_arch.proto", syntax="proto2")
    codes = file.enum_type.add(name="TIDLBoxCodeType")
    for number, name in enumerate(CODE_TYPES, 1):
        codes.value.add(name=name, number=number)
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number, default_value=_DEFAULTS.get(name))
            field.label = field.LABEL_REPEATED if isinstance(kind, list) else field.LABEL_OPTIONAL
            kind = kind[0] if isinstance(kind, list) else kind
            if kind.islower():
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = field.TYPE_MESSAGE if kind in _MESSAGES else field.TYPE_ENUM, f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("TIDLMetaArch"))


MetaArch = _build_root_class()
YoloLayer = Any  # a TidlYoloOd message, whose class exists only at run time


def code_type(layer: YoloLayer) -> str:
    return str(CODE_TYPES[layer.detection_output_param.code_type - 1])


def read_prototxt(path: Path) -> tuple[list[YoloLayer], str | None]:
    """The file's YOLO layers, and a description of its first field that our schema lacks, if any."""
    text = read_text(path, MAX_PROTOTXT_BYTES)
    with blame(path, "not a valid prototxt", text_format.Error, ValueError, RecursionError):
        layers = list(text_format.Parse(text, MetaArch(), allow_unknown_field=True).tidl_yolo)
    try:
        text_format.Parse(text, MetaArch())
    except text_format.ParseError as error:
        return layers, first_line(error)
    return layers, None

"""One small dataset, spelled by hand in every format."""

import json

from PIL import Image

from litedet.core.detections import Detections

WIDTH, HEIGHT = 200, 100
TRUTH = {
    "a.jpg": [("cat", 20, 10, 120, 60), ("dog", 100, 50, 150, 100)],
    "b.jpg": [("dog", 0, 0, 50, 25)],
}
LABELS = {"a": "0 0.35 0.35 0.5 0.5\n1 0.625 0.75 0.25 0.5\n", "b": "1 0.125 0.125 0.25 0.25\n"}


def put(root, files):
    """Writes text, bytes or JSON by relative path; None stands for an image."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (WIDTH, HEIGHT), (90, 120, 150)).save(path, comment=name)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=1)).encode())
    return root


def found(dataset):
    """The dataset's boxes in the form of TRUTH."""
    return {
        sample.image.name: [
            (dataset.classes[label], *(round(value, 2) for value in box))
            for label, box in zip(sample.labels, sample.boxes.tolist(), strict=True)
        ]
        for sample in dataset
    }


def detections(rows):
    """From rows of x1, y1, x2, y2, score, class."""
    return Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))


def kinds(dataset):
    return sorted(str(problem.kind) for problem in dataset.problems)


def coco(truth=TRUTH, ids=(("cat", 3), ("dog", 90)), size=(WIDTH, HEIGHT)):
    rows = [(image, *box) for image, boxes in enumerate(truth.values()) for box in boxes]
    return {
        "images": [{"id": at, "file_name": name, "width": size[0], "height": size[1]} for at, name in enumerate(truth)],
        "annotations": [
            {"id": at, "image_id": image, "category_id": dict(ids).get(name, 47), "bbox": [x, y, right - x, bottom - y]}
            for at, (image, name, x, y, right, bottom) in enumerate(rows, 1)
        ],
        "categories": [{"id": key, "name": name} for name, key in ids],
    }


def voc(image, boxes, size=(WIDTH, HEIGHT), extra=""):
    objects = "".join(
        f"<object>\n<name>{name}</name>{extra}\n<bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox>\n</object>\n"
        for name, x, y, right, bottom in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{image}</filename>\n{sides}\n{objects}</annotation>\n"


def _pascal(image, boxes):
    lines = [
        "# Compatible with PASCAL Annotation Version 1.00",
        f'Image filename : "Pets/PNGImages/{image}"',
        f"Image size (X x Y x C) : {WIDTH} x {HEIGHT} x 3",
        f"Objects with ground truth : {len(boxes)} {{ }}",
    ]
    lines += [
        f'Bounding box for object {at} "PAS{name}" (Xmin, Ymin) - (Xmax, Ymax) : '
        f"({x + 1}, {y + 1}) - ({right}, {bottom})"
        for at, (name, x, y, right, bottom) in enumerate(boxes, 1)
    ]
    return "\n".join(lines) + "\n"


def _labelme(image, boxes):
    shapes = [
        {"label": name, "points": [[right, y], [x, bottom]], "shape_type": "rectangle"}
        for name, x, y, right, bottom in boxes
    ]
    return {"shapes": shapes, "imagePath": f"..\\images\\{image}", "imageWidth": WIDTH, "imageHeight": HEIGHT}


_CVAT = """<?xml version="1.0" encoding="utf-8"?>
<annotations>
<meta><task><labels><label><name>cat</name></label><label><name>dog</name></label></labels></task></meta>
<image name="a.jpg" width="200" height="100">
<box label="cat" xtl="20.00" ytl="10.00" xbr="120.00" ybr="60.00"/>
<polygon label="dog" points="100,75;125,50;150,75;125,100"/>
</image>
<image name="b.jpg" width="200" height="100"><ellipse label="dog" cx="25" cy="12.5" rx="25" ry="12.5"/></image>
</annotations>
"""
_OPEN_IMAGES = """ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf
a,xclick,cat,1,0.1,0.6,0.1,0.6,0
b,xclick,dog,1,0,0.25,0,0.25,0
a,xclick,dog,1,0.5,0.75,0.5,1,0
"""
IMAGES = {"images/a.jpg": None, "images/b.jpg": None}
_YOLO = {"labels/a.txt": LABELS["a"], "labels/b.txt": LABELS["b"], **IMAGES}
NAMES = {"classes.txt": "cat\ndog\n"}

# The first file of each is the one that the tests save again and damage.
SPELLINGS = {
    "coco": {"pets.json": coco(), **IMAGES},
    "voc": {**{f"Annotations/{name[0]}.xml": voc(name, boxes) for name, boxes in TRUTH.items()}, **IMAGES},
    "yolo": {**_YOLO, **NAMES},
    "data.yaml": {"data.yaml": "train: images\nnc: 2\nnames:\n  0: cat\n  1: dog\n", **_YOLO},
    "darknet": {
        "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n",
        "train.txt": "data/images/a.jpg\ndata/images/b.jpg\n",
        "obj.names": "cat\ndog\n",
        **_YOLO,
    },
    "csv": {"pets.csv": "img,label\na.jpg,a.txt\nb.jpg,b.txt\n", **_YOLO, **NAMES},
    "openimages": {"boxes.csv": _OPEN_IMAGES, **IMAGES},
    "pascal": {
        **{f"Pets/Annotation/{name[0]}.txt": _pascal(name, boxes) for name, boxes in TRUTH.items()},
        **{f"Pets/PNGImages/{name}": None for name in TRUTH},
    },
    "cvat": {"annotations.xml": _CVAT, **IMAGES},
    "labelme": {**{f"notes/{name[0]}.json": _labelme(name, boxes) for name, boxes in TRUTH.items()}, **IMAGES},
}

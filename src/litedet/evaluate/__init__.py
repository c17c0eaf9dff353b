"""COCO and VOC metrics over any detector."""

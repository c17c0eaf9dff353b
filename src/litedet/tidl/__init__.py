"""The hand-off to TI's SoCs: the prototxt, TI's documented rules, and the folder for TI's tools."""

"""`litedet models`."""


def models() -> None:
    """List the built-in models."""
    from litedet.models.zoo import zoo_table

    print(zoo_table())
    print(
        "Parameters and GFLOPs are counted. AP is on COCO, as the weights' authors publish it; we did not measure it."
    )

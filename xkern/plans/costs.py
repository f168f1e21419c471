"""What every cost model shares."""


def slowest(overlap: float, *times: float) -> float:
    """Of things at once. With an `overlap` of 1 none hides another, and with infinity wholly."""
    return float(sum([time**overlap for time in times]) ** (1 / overlap))

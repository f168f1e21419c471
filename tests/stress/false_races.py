"""The one kind of report from racecheck that is no race.

A wave gives a slot of a ring back with __syncwarp() and then one lane's arrival at an mbarrier.
racecheck 2025.3 orders that lane's reads before the slot's next write, but not the other lanes'.
With every lane arriving, the same kernels give no report.
"""

import re

# What fills such slots, as the reports name it.
WRITERS = r"xk::sm90::(JobQueue::push|StageScales<.*::copy_if)\b"
# These fill no slot twice, so any report of theirs counts, whoever the writer.
NEVER_IN = ("hopper product: column scales", "hopper attention: job after job")

_ACCESS = r"(?:Error: Race reported between| +and) (Read|Write) access at (.*)"
_FRAME = r"COMPUTE-SANITIZER|RACECHECK SUMMARY: .*|"


def explain_all(output, ending):
    """Whether the program printed `ending`, and racecheck nothing but races of this kind."""
    own = re.findall(r"={9} ?(.*)", output)
    reports = "\n".join(line for line in own if not re.fullmatch(_FRAME, line))
    _, *races = reports.split("Error: Race reported between")
    if ending not in output or not races or re.sub(_ACCESS, "", reports).strip():
        return False
    return all(map(_is_false, races))


def _is_false(race):
    """A race is between its first access and each of the others."""
    first, *others = re.findall(r"(Read|Write) access at (.*)", race)
    return all(
        sorted([first[0], other[0]]) == ["Read", "Write"]
        and re.search(WRITERS, dict([first, other])["Write"])
        for other in others
    )

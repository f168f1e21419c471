"""What the sanitizer command lets pass, and what it hands to each tool."""

import pytest

from tests.stress import false_races, planted, sanitize
from tests.stress.cases import CASES

PUSH = "Write access at xk::sm90::JobQueue::push(const xk::sm90::Job &)+0x40 in attention_feed.h:73"
READ = "Read access at xk::attention::row_of(int)+0xad00 in schedule.h:37"
STRAY = "Write access at xk::StagingTile<int>::put(int)+0x1e20 in staging_tile.h:40"


def race(first, *others):
    lines = [f"Error: Race reported between {first}", *(f"    and {each}" for each in others), ""]
    return "".join(f"========= {line}\n" for line in lines)


def output(reports, ending="done"):
    summary = "========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)"
    return f"========= COMPUTE-SANITIZER\na case\n{reports}{ending}\n{summary}\n"


def test_races_with_the_refill_of_a_slot_are_excused():
    assert false_races.explain_all(output(race(PUSH, READ, READ) + race(READ, PUSH)), "done")


@pytest.mark.parametrize(
    "printed",
    [
        output(race(PUSH, READ) + race(STRAY, READ)),
        output(race(READ, PUSH, STRAY)),
        output(race(PUSH, PUSH)),
        output(race(PUSH, READ) + "========= Potential invalid __shared__ read of size 4 bytes\n"),
        output(race(PUSH, READ), ending="AssertionError"),
        output(""),
    ],
    ids=["another race", "another writer", "two writes", "another kind", "a wrong result", "none"],
)
def test_nothing_else_is(printed):
    assert not false_races.explain_all(printed, "done")


@pytest.mark.parametrize("tool", sanitize.TOOLS)
def test_each_tool_gets_each_case_once(tool):
    names = [name for share in sanitize.shares(tool, list(CASES)) for name in share]
    left_out = [name for name in CASES if tool == "initcheck" and CASES[name].loads_padding]
    assert sorted(names + left_out) == sorted(CASES)


def test_the_cases_that_get_no_excuse_have_a_process_of_their_own():
    assert sorted(sanitize.shares("racecheck", list(CASES))[0]) == sorted(false_races.NEVER_IN)


def test_the_planted_faults_compile():
    assert planted.FINDINGS.keys() == sanitize.TOOLS.keys()
    assert planted.kernel("racecheck").compile("cuda:sm_90a")

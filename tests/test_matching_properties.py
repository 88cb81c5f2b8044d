from helpers import TOOLS
from hypothesis import given
from hypothesis import strategies as st

from agenteval.evaluator.equivalence import Equivalence
from agenteval.evaluator.matching import _match_many, match_calls
from agenteval.formats.messages import Call
from agenteval.formats.validity import toolbox

values = st.sampled_from([0, 1, 2.5, True, False, None, "a", "./a", "a  b", "a b", [1], [True], {"k": 1}])
arguments = st.dictionaries(st.sampled_from(["path", "command", "description", "replace_all"]), values, max_size=2)
names = st.sampled_from(["Read", "Bash", "Edit", "Other"])
parsed = st.lists(st.builds(Call, names, arguments, st.none()), max_size=4)
calls = st.lists(st.builds(Call, names | st.none(), arguments | st.none(), st.none()), max_size=4)


def match(mine, theirs):
    return match_calls(mine, theirs, toolbox(TOOLS), Equivalence())


def shown(mine, theirs):
    """A match, with its pairs given by their calls and not their positions."""
    found = match(mine, theirs)

    def at(side, index):
        return None if index is None else (side[index].name, repr(sorted((side[index].arguments or {}).items())))

    pairs = sorted(repr((at(mine, i), at(theirs, j), relation)) for i, j, relation in found.pairs)
    return found.name, found.keys, found.exact, found.equivalent, found.matched, found.difference, pairs


@given(calls, calls, st.data())
def test_order_never_matters(mine, theirs, data):
    assert shown(mine, theirs) == shown(data.draw(st.permutations(mine)), data.draw(st.permutations(theirs)))


@given(calls, calls)
def test_the_short_way_for_single_calls_gives_what_the_general_one_does(mine, theirs):
    for a in mine:
        for b in (*theirs, *mine, *(Call(a.name, other.arguments, None) for other in theirs)):
            assert match([a], [b]) == _match_many([a], [b], toolbox(TOOLS), Equivalence())


@given(parsed, st.data())
def test_anything_matches_itself(mine, data):
    found = match(mine, data.draw(st.permutations(mine)))
    assert found.exact and found.matched == len(mine)


@given(calls, st.data())
def test_the_tiers_nest_and_every_call_is_shown_once(mine, data):
    theirs = [data.draw(st.just(one) | st.builds(Call, st.just(one.name), arguments, st.none())) for one in mine]
    theirs += data.draw(st.just([]) | calls)
    found = match(mine, theirs)
    assert found.exact <= found.keys <= found.name and found.exact <= found.equivalent <= found.name
    assert sorted(i for i, _, _ in found.pairs if i is not None) == list(range(len(mine)))
    assert sorted(j for _, j, _ in found.pairs if j is not None) == list(range(len(theirs)))

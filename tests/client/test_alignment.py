from hypothesis import given, settings
from hypothesis import strategies as st

from promptmill.client.verifying.alignment import aligned
from promptmill.pipeline.lineages import Packer, unpacked

rows = st.lists(st.sampled_from("abcdef"), max_size=12)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(rows, rows)
def test_every_row_is_in_one_pair_and_only_equal_lists_pass(found, expected):
    pairs = list(aligned(found, expected))
    assert sorted(pair.found for pair in pairs if pair.kind != "missing") == list(range(len(found)))
    assert sorted(pair.expected for pair in pairs if pair.kind != "added") == list(range(len(expected)))
    assert all(found[own] == expected[due] for kind, own, due in pairs if kind in ("same", "moved"))
    assert all(pair.kind == "same" for pair in pairs) == (found == expected)


def test_only_the_row_that_moved_is_named():
    for found, moved in (("aebcdf", 1), ("acdebf", 4)):
        assert [pair[:2] for pair in aligned(found, "abcdef") if pair.kind != "same"] == [("moved", moved)]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(st.integers(0, 10**7), min_size=2, max_size=5), max_size=8))
def test_lineages_unpack_as_they_were(places):
    packer, lineages = Packer(), [".".join(map(str, place)) for place in places]
    for lineage in lineages:
        packer.add(lineage)
    assert list(unpacked(packer.finish())) == lineages

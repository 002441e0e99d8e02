from hypothesis import given, settings
from hypothesis import strategies as st

from promptmill.core.outcomes import Choice
from promptmill.queueing.token_log import TextPiece
from promptmill.queueing.transcript import Reset, Transcript

texts = st.text("ab🔥é\n", min_size=1, max_size=3)
thoughts = st.lists(st.tuples(st.integers(0, 2), st.just(""), st.none(), texts, st.just("")), max_size=4)
answers = st.lists(st.tuples(st.integers(0, 2), texts, st.none(), st.just(""), st.just("")), max_size=12)
additions = st.builds(list.__add__, thoughts, answers)


def texts_of(additions):
    """Each choice's answer and reasoning."""
    return [["".join(own[part] for own in additions if own[0] == choice) for part in (1, 3)] for choice in range(3)]


class Reader:
    def __init__(self):
        self.additions, self.resets, self.last_event_id = [], 0, None

    def read(self, events):
        for event in events:
            self.last_event_id = event.event_id
            if isinstance(event, Reset):
                self.additions, self.resets = [], self.resets + 1
            else:
                self.additions.append((event.choice, event.text, None, event.reasoning))


def follow(attempts, data):
    """Pieces come in any order, twice or never, and the reader reconnects at will."""
    reader, transcript = Reader(), Transcript()
    steps = st.tuples(st.integers(1, len(attempts)), st.integers(0, 4), st.integers(1, 8), st.booleans())
    for attempt, start, count, reconnects in data.draw(st.lists(steps, max_size=12)):
        if reconnects:
            transcript = Transcript(reader.last_event_id)
        reader.read(transcript.add(TextPiece(attempt, start, attempts[attempt - 1][start : start + count])))
    choices = [Choice(text, [], "stop", reasoning=reasoning) for text, reasoning in texts_of(attempts[-1])]
    reader.read(transcript.end(choices))
    return reader


@settings(derandomize=True, deadline=None)
@given(additions, st.data())
def test_a_rerun_with_the_same_text_repeats_nothing(additions, data):
    reader = follow([additions, additions], data)
    assert (texts_of(reader.additions), reader.resets) == (texts_of(additions), 0)


@settings(derandomize=True, deadline=None)
@given(additions, additions, st.data())
def test_a_rerun_with_other_text_still_ends_in_the_stored_text(first, second, data):
    assert texts_of(follow([first, second], data).additions) == texts_of(second)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.booleans(), min_size=5, max_size=5), st.integers(0, 5))
def test_calls_are_said_once_however_often_the_reader_reconnects(reconnects, live_pieces):
    pieces = [("Hm", ""), ("", "\nid0 f {"), ("", '"a": '), ("", '1}\nid1 g {"b'), ("", '": "é f"}')]
    calls = [("id0", "f", '{"a": 1}'), ("id1", "g", '{"b": "é f"}')]
    additions = [(0, text, None, "", stretch) for text, stretch in pieces]
    transcript, tokens = Transcript(), []
    for count, does_reconnect in enumerate(reconnects[:live_pieces], 1):
        if does_reconnect and tokens:
            transcript = Transcript(tokens[-1].event_id)
        tokens += transcript.add(TextPiece(1, 0, additions[:count]))
    stored = [{"id": id_, "function": {"name": name, "arguments": arguments}} for id_, name, arguments in calls]
    tokens += transcript.end([Choice("Hm", [], "stop", tool_calls=stored)])
    deltas = [delta for token in tokens for delta in token.tool_calls]
    assert "".join(token.text for token in tokens) == "Hm"
    assert calls == [
        (first["id"], first["function"]["name"], "".join(d["function"]["arguments"] for d in deltas if d["index"] == n))
        for n, first in enumerate(delta for delta in deltas if "id" in delta)
    ]


def test_a_foreign_event_id_starts_the_stream_over():
    for event_id in ("nonsense", "1-deadbeef"):
        reader = Reader()
        reader.read(Transcript(event_id).add(TextPiece(1, 0, [(0, "hello", None, "", "")])))
        assert (reader.resets, reader.additions) == (1, [(0, "hello", None, "")])

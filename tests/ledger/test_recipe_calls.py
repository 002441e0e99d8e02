"""The calls that wait for a client, on both databases."""

from promptmill.ledger import batches, pages, recipe_calls


def test_a_call_keeps_its_first_result_and_goes_with_its_batch(database):
    large = {"arguments": ["x" * (pages.PAGE_BYTES // 2)]}
    with database.write() as connection:
        batches.add(connection, id="b", endpoint="", input_file_id="", completion_window="none", created_at=0)
        recipe_calls.add(connection, "b", {"z": {"arguments": ["\0"]}, "y": large, "x": large})
        assert [call["id"] for call in recipe_calls.first_open(connection, "b", 10)] == ["z", "y"]
        for value in (1, 2):
            recipe_calls.answer(connection, "b", {"z": {"value": value}, "unknown": {"value": value}})
        assert recipe_calls.find(connection, "b", ["z", "y", "unknown"]) == {"z": {"value": 1}, "y": None}
        assert recipe_calls.open_keys(connection, "b") == {"x", "y"}
        assert recipe_calls.open_since(connection, "b") > 0
        for _ in range(2):
            batches.remove_some(connection, "b", 10)
        assert batches.find(connection, "b") is None

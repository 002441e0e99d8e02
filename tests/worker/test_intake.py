from unittest.mock import Mock

from promptmill.worker.intake import Intake


class Panic(BaseException):
    """As Rust libraries raise. Qwen's tokenizer does on ten million spaces."""


def test_a_panic_while_tokenizing_fails_only_that_job():
    engine, ledger, runner = Mock(), Mock(), Mock()
    ledger.claim.return_value = bad, good = Mock(must_run_alone=False), Mock(must_run_alone=False)
    engine.prepare.side_effect = [Panic("retry limit"), "prepared"]
    Intake(engine, ledger, runner, on_bulk_claim=Mock()).take(["bad", "good"])
    runner.end.assert_called_once_with(bad, bad.failure.return_value)
    runner.add.assert_called_once_with(good, "prepared")
